package inlay

// #include <inlay.h>
import "C"

import (
	"cmp"
	"context"
	"encoding/json"
	"iter"
	"time"
)

// Speech is a job whose audio can be read as it comes. Each piece is read once, and is kept until then. [Job.Wait]
// tells how it went, and leaves the audio to be read.
type Speech struct {
	*Job[*SpeechSummary]
}

// SpeechChunk is what a speech has made since the last one. Its fields are separate streams, which needn't keep step.
type SpeechChunk struct {
	Samples []float32 // Mono, from -1 to 1, at ModelInfo.SampleRate.
	Codes   []Token   // Those of the frames, end to end.
}

// SpeechSummary is how a speech went.
type SpeechSummary struct {
	FinishReason   FinishReason  // Why it ended. FinishLength stands for WithMaxFrames.
	Frames         int           // The frames of audio that it made.
	Seed           *int64        // The seed that was used, or nil if nothing was drawn.
	PromptTokens   int           // The tokens before the first frame.
	PromptTime     time.Duration // From the start until the prompt had been run.
	GenerationTime time.Duration // From then until the end.

	// Raw is the library's own result, which has more keys.
	Raw json.RawMessage
}

// Speak returns a text as mono samples from -1 to 1, at ModelInfo.SampleRate. If the context cuts it short, the
// samples so far come with the error. Reaching [WithMaxFrames] or the end of the model's context is no error:
// [Model.StartSpeak] tells why it ended.
func (m *Model) Speak(ctx context.Context, text string, options ...SpeakOption) ([]float32, error) {
	return speaking(m, text, options, (*jobState).readFloats).run(ctx)
}

// StartSpeak tokenises the text, and starts [Model.Speak] as a job that streams its audio.
func (m *Model) StartSpeak(ctx context.Context, text string, options ...SpeakOption) (*Speech, error) {
	job, err := speaking(m, text, options, (*jobState).speechSummary).start(ctx)
	if err != nil {
		return nil, err
	}
	return &Speech{job}, nil
}

func speaking[T any](m *Model, text string, options []SpeakOption, collect func(*jobState) (T, error)) work[T] {
	return work[T]{runtime: m.runtime, uses: m, settings: gather(options), collect: collect,
		begin: func(o C.il_options, job *C.il_job, e *C.il_error) {
			C.il_speak(m.handle.id, chars(text), C.size_t(len(text)), o, job, e)
		}}
}

// Chunks yields the audio until the job ends. An error is the last thing that it yields. Leaving the loop early
// cancels the job.
func (s *Speech) Chunks() iter.Seq2[SpeechChunk, error] {
	return stream(s.Job, s.Poll, func(c SpeechChunk) bool { return len(c.Samples)+len(c.Codes) == 0 })
}

// Poll returns the audio that is ready, which may be none, and never blocks. Poll once more after [Job.Done], since
// the last samples arrive with the end.
func (s *Speech) Poll() (SpeechChunk, error) {
	samples, samplesErr := s.state.readFloats()
	codes, codesErr := s.state.readTokens()
	return SpeechChunk{samples, codes}, cmp.Or(samplesErr, codesErr)
}

func (j *jobState) speechSummary() (*SpeechSummary, error) {
	var result struct{ Seed *int64 }
	raw, resultErr := j.readResult(&result)
	summary, summaryErr := j.summary()
	if err := cmp.Or(resultErr, summaryErr); err != nil {
		return nil, err
	}
	return &SpeechSummary{
		FinishReason:   FinishReason(summary.finish_reason),
		Frames:         int(summary.generated_tokens),
		Seed:           result.Seed,
		PromptTokens:   int(summary.prompt_tokens),
		PromptTime:     duration(summary.prompt_ms),
		GenerationTime: duration(summary.generation_ms),
		Raw:            raw,
	}, nil
}
