package inlay

// #include <inlay.h>
import "C"

import (
	"cmp"
	"context"
	"encoding/json"
	"iter"
	"math"
)

// Transcribing is a job whose words can be read as they come, for 30 s of audio at a time. [Job.Wait] gives them all,
// whatever has been read.
type Transcribing struct {
	*Job[*Transcription]
}

// Transcription is the words of some audio.
type Transcription struct {
	Text         string       // It is empty for silence and noise.
	Language     string       // The code of the one that was given or detected, if any.
	Segments     []TimedText  // Without WithTimestamps, a segment is all that was said in up to 30 s.
	FinishReason FinishReason `json:"-"` // FinishLength means that words may be missing.

	// Raw is the library's own result, which has more keys.
	Raw json.RawMessage `json:"-"`
}

// TimedText is a part of a [Transcription].
type TimedText struct {
	Start, End float64 // In seconds from the audio's start.
	Text       string
}

// Transcribe returns the words in samples from -1 to 1, of which a channel has sampleRate in a second. If the context
// cuts it short, the words so far come with the error.
func (m *Model) Transcribe(
	ctx context.Context, samples []float32, sampleRate int, options ...TranscribeOption,
) (*Transcription, error) {
	return m.transcribing(samples, sampleRate, options).run(ctx)
}

// StartTranscribe copies the samples, and starts [Model.Transcribe] as a job that streams its words.
func (m *Model) StartTranscribe(
	ctx context.Context, samples []float32, sampleRate int, options ...TranscribeOption,
) (*Transcribing, error) {
	job, err := m.transcribing(samples, sampleRate, options).start(ctx)
	if err != nil {
		return nil, err
	}
	return &Transcribing{job}, nil
}

func (m *Model) transcribing(samples []float32, sampleRate int, options []TranscribeOption) work[*Transcription] {
	return work[*Transcription]{
		err: notNegative("sample rate", int64(sampleRate)), runtime: m.runtime, uses: m, settings: gather(options),
		collect: (*jobState).transcription,
		begin: func(o C.il_options, job *C.il_job, e *C.il_error) {
			C.il_transcribe(m.handle.id, first[C.float](samples), C.size_t(len(samples)), cRate(sampleRate), o, job, e)
		}}
}

// cRate leaves a rate that is too high for the library to refuse.
func cRate(sampleRate int) C.uint32_t { return C.uint32_t(min(sampleRate, math.MaxInt32)) }

// Text yields the words in pieces until the job ends. An error is the last thing that it yields. Leaving the loop
// early cancels the job.
func (t *Transcribing) Text() iter.Seq2[string, error] {
	return stream(t.Job, t.Poll, func(text string) bool { return text == "" })
}

// Poll returns the words that are ready, which may be none, and never blocks.
func (t *Transcribing) Poll() (string, error) { return t.state.readText() }

func (j *jobState) transcription() (*Transcription, error) {
	var result Transcription
	raw, resultErr := j.readResult(&result)
	summary, summaryErr := j.summary()
	if err := cmp.Or(resultErr, summaryErr); err != nil {
		return nil, err
	}
	result.FinishReason, result.Raw = FinishReason(summary.finish_reason), raw
	return &result, nil
}
