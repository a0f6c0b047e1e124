package inlay

// #include <inlay.h>
import "C"

import (
	"cmp"
	"context"
	"iter"
)

// Listening is a job that hears audio as it is pushed, until [Listening.End] or until it is cancelled.
type Listening struct {
	*Job[Outcome]
}

// Heard is what a [Listening] has found since the last one. Its fields are separate streams, which needn't keep step.
type Heard struct {
	// Times are seconds from the first sample. Over the whole job they say when speech started, when it stopped, when
	// it started again, and so on.
	Times []float32
	// Text has a line for each utterance under WithTranscriber. The line is empty if that had no words.
	Text string
}

// Listen starts a voice detector's job, for audio of which a channel has sampleRate samples in a second.
func (m *Model) Listen(ctx context.Context, sampleRate int, options ...ListenOption) (*Listening, error) {
	job, err := work[Outcome]{
		err: notNegative("sample rate", int64(sampleRate)), runtime: m.runtime, uses: m, settings: gather(options),
		collect: (*jobState).outcome,
		begin: func(o C.il_options, job *C.il_job, e *C.il_error) {
			C.il_listen(m.handle.id, cRate(sampleRate), o, job, e)
		}}.start(ctx)
	if err != nil {
		return nil, err
	}
	return &Listening{job}, nil
}

// Push copies more samples from -1 to 1. It fails with [ErrBusy] if more than 30 s would wait to be heard.
func (l *Listening) Push(samples []float32) error { return l.push(samples, 0) }

// End says that no more audio will come. The job ends once it has heard what it has.
func (l *Listening) End() error { return l.push(nil, 1) }

func (l *Listening) push(samples []float32, isLast C.int32_t) error {
	return l.state.call(func(e *C.il_error) {
		C.il_job_push_audio(l.state.id, first[C.float](samples), C.size_t(len(samples)), isLast, e)
	})
}

// Events yields what is heard until the job ends. An error is the last thing that it yields. Leaving the loop early
// cancels the job.
func (l *Listening) Events() iter.Seq2[Heard, error] {
	return stream(l.Job, l.Poll, func(h Heard) bool { return len(h.Times)+len(h.Text) == 0 })
}

// Poll returns what has been heard, which may be nothing, and never blocks.
func (l *Listening) Poll() (Heard, error) {
	// The text is read first, so that no line can come ahead of its times.
	text, textErr := l.state.readText()
	times, timesErr := l.state.readFloats()
	return Heard{times, text}, cmp.Or(textErr, timesErr)
}
