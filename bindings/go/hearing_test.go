package inlay_test

import (
	"strings"
	"testing"

	"inlay"
)

// The case "plain" of whisper/gold.json.
const plainWords = "xfff..xppxpppppjjxppyyj"

func plainSound() []float32 {
	samples := make([]float32, 16000)
	for i := range samples {
		samples[i] = float32((i*i/997%200-100)*((i/3000+1)%3)) / 256
	}
	return samples
}

func TestATranscriptionHasTheGoldWords(t *testing.T) {
	model := load(t, newRuntime(t), "whisper")
	english := inlay.WithLanguage("en")
	heard := must(model.Transcribe(t.Context(), plainSound(), 16000, english))
	equal(t, []string{heard.Text, heard.Language}, []string{plainWords, "en"})
	equal(t, heard.Segments, []inlay.TimedText{{Start: 0, End: 1, Text: plainWords}})
	equal(t, heard.FinishReason, inlay.FinishEOS)

	streamed := ""
	for piece, err := range must(model.StartTranscribe(t.Context(), plainSound(), 16000, english)).Text() {
		streamed += must(piece, err)
	}
	equal(t, streamed, plainWords)

	refused(t, errorOf(model.Transcribe(t.Context(), nil, 16000)), "no samples")
	refused(t, errorOf(model.Transcribe(t.Context(), plainSound(), -1)), "negative")
	fails(t, errorOf(llama(t).StartTranscribe(t.Context(), plainSound(), 16000)), inlay.ErrUnsupported)
}

func TestPushedAudioGivesTimesAndLines(t *testing.T) {
	rt := newRuntime(t)
	options := []inlay.ListenOption{
		inlay.WithPauseMs(0), inlay.WithTranscriber(load(t, rt, "whisper")), inlay.WithMaxTokens(2),
	}
	job := must(load(t, rt, "silero").Listen(t.Context(), 16000, options...))
	check(job.Push(plainSound()))
	check(job.End())
	var all inlay.Heard
	for heard, err := range job.Events() {
		check(err)
		all.Times, all.Text = append(all.Times, heard.Times...), all.Text+heard.Text
	}
	// The first of silero/gold.json.
	equal(t, all.Times[:2], []float32{0.0, 0.384})
	equal(t, 2*strings.Count(all.Text, "\n"), len(all.Times))
	refused(t, job.Push(plainSound()), "last audio")
}
