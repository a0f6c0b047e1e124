package inlay_test

import (
	"context"
	"slices"
	"testing"

	"inlay"
)

const frameSamples = 1920

// The case "plain" of speech/gold.json.
var (
	spoken = readJSON[struct {
		Cases []struct {
			Text  string
			Codes [][]inlay.Token
		}
	}]("speech/gold.json").Cases[0]
	spokenOptions = []inlay.SpeakOption{greedy, inlay.WithMaxFrames(10)}
	spokenSamples = readFloats("speech/plain.waveform.bin")
)

func TestSpeechHasTheGoldSamples(t *testing.T) {
	model := load(t, newRuntime(t), "speech")
	equal(t, model.Info().SampleRate, 24000)
	near(t, must(model.Speak(t.Context(), spoken.Text, spokenOptions...)), spokenSamples)

	speech := must(model.StartSpeak(t.Context(), spoken.Text, spokenOptions...))
	var all inlay.SpeechChunk
	for chunk, err := range speech.Chunks() {
		check(err)
		all.Samples, all.Codes = append(all.Samples, chunk.Samples...), append(all.Codes, chunk.Codes...)
	}
	near(t, all.Samples, spokenSamples)
	equal(t, all.Codes, slices.Concat(spoken.Codes...))
	summary := must(speech.Wait())
	equal(t, summary.FinishReason, inlay.FinishLength)
	equal(t, []int{summary.Frames, summary.PromptTokens}, []int{10, 24})
	equal(t, summary.Seed, nil)

	seeded := must(model.StartSpeak(t.Context(), "Hi", inlay.WithSeed(7), inlay.WithMaxFrames(1)))
	equal(t, *must(seeded.Wait()).Seed, 7)
	refused(t, errorOf(model.Speak(t.Context(), " ")), "nothing to speak")
	fails(t, errorOf(llama(t).StartSpeak(t.Context(), "Hi")), inlay.ErrUnsupported)
}

func TestCancelledSpeechKeepsItsSamples(t *testing.T) {
	rt := newRuntime(t, manual)
	ctx, cancel := context.WithCancel(t.Context())
	speech := must(load(t, rt, "speech").StartSpeak(ctx, spoken.Text, spokenOptions...))
	var samples []float32
	stepUntil(rt, func() bool {
		samples = must(speech.Poll()).Samples
		return len(samples) > 0
	})
	cancel()
	summary, err := speech.Wait()
	fails(t, err, context.Canceled, inlay.ErrCancelled)
	equal(t, summary.FinishReason, inlay.FinishCancelled)
	near(t, append(samples, must(speech.Poll()).Samples...), spokenSamples[:summary.Frames*frameSamples])
}
