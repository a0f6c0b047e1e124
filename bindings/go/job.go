package inlay

// #include <inlay.h>
import "C"

import (
	"context"
	"encoding/json"
	"errors"
	"sync"
)

// Job is work that goes on beside the caller, and gives a T. Like a goroutine it runs to its end even if nothing
// refers to it, unless it is cancelled, by its context or by a call. None of its methods does any of the work.
type Job[T any] struct {
	state  *jobState
	result func() (T, error)
}

// Wait returns the result once the job has ended, and the same again on later calls.
func (j *Job[T]) Wait() (T, error) {
	<-j.state.done
	return j.result()
}

// Done returns a channel that is closed when the job has ended, for whatever reason.
func (j *Job[T]) Done() <-chan struct{} { return j.state.done }

// Progress returns how far the job is, from 0 to 1. For a generation it follows the prompt.
func (j *Job[T]) Progress() (float64, error) {
	var progress C.float
	err := j.state.call(func(e *C.il_error) { C.il_job_progress(j.state.id, &progress, e) })
	return float64(progress), err
}

// Pause holds the job where it is until [Job.Resume], while others go on. Its session stays busy.
func (j *Job[T]) Pause() error {
	return j.state.call(func(e *C.il_error) { C.il_job_pause(j.state.id, e) })
}

// Resume undoes any number of calls to [Job.Pause].
func (j *Job[T]) Resume() error {
	return j.state.call(func(e *C.il_error) { C.il_job_resume(j.state.id, e) })
}

// Cancel ends the job, unless it has ended. Its session is free when this returns. A generation, a speech or a
// transcription keeps what it has made, and ends with [FinishCancelled]. Any other job changes nothing, and fails with
// [ErrCancelled].
func (j *Job[T]) Cancel() error {
	defer j.state.poll()
	return j.state.cancel()
}

// Close cancels the job, and drops the output that has not been read. What [Job.Wait] has returned stays yours.
//
// A save goes on, and [Runtime.Close] then tells whether it failed.
func (j *Job[T]) Close() error {
	if j.state.isSave {
		defer j.state.runtime.watcher.poll()
		return j.state.close()
	}
	return errors.Join(unlessClosed(j.Cancel()), j.state.close())
}

// Outcome is the result of a job that makes no object.
type Outcome struct {
	// TokensRun is how many tokens a decode, a rewind or a restore put through the model, with any that had to be
	// run again.
	TokensRun int `json:"tokens_run"`
}

// jobState is the part of a job that doesn't depend on its result.
type jobState struct {
	object[C.il_job]
	runtime     *Runtime
	loan        loan
	ctx         context.Context
	stopContext func() bool
	isSave      bool

	ending sync.Once
	done   chan struct{}
	// These two are set before done is closed. A generation that its context cut short has both.
	hasResult bool
	err       error
}

func (j *jobState) cancel() error {
	return j.call(func(e *C.il_error) { C.il_job_cancel(j.id, e) })
}

// poll reports whether the job has ended, and closes done if so.
func (j *jobState) poll() bool {
	var done C.int32_t
	err := j.call(func(e *C.il_error) { C.il_job_wait_output(j.id, 0, &done, e) })
	if done == 0 && err == nil {
		return false
	}
	j.ending.Do(func() { j.end(err) })
	return true
}

func (j *jobState) end(err error) {
	j.stopContext()
	if len(j.loan) > 0 {
		err = j.loan.end(err)
	}
	j.hasResult, j.err = err == nil, err
	if cause := contextError(j.ctx); cause != nil {
		if summary, _ := j.summary(); errors.Is(err, ErrCancelled) || summary.finish_reason == C.IL_FINISH_CANCELLED {
			j.err = cause
		}
	}
	if j.isSave {
		j.runtime.failedSaves.note(j.err)
	}
	close(j.done)
}

func (j *jobState) hasEnded() bool {
	select {
	case <-j.done:
		return true
	default:
		return false
	}
}

// readResult decodes the job's JSON into value, and returns that JSON.
func (j *jobState) readResult(value any) (json.RawMessage, error) {
	text, err := fill[byte](&j.object, 4096, func(b buffer[C.char]) { C.il_job_result(j.id, b.out, b.cap, b.len, b.e) })
	if err != nil {
		return nil, err
	}
	return text, unmarshal("the job's result", text, value)
}

func (j *jobState) outcome() (outcome Outcome, err error) {
	_, err = j.readResult(&outcome)
	return outcome, err
}

func (j *jobState) readText() (string, error) {
	return asString(drain[byte](&j.object, func(b buffer[C.char]) { C.il_job_read_text(j.id, b.out, b.cap, b.len, b.e) }))
}

func (j *jobState) readTokens() ([]Token, error) {
	return drain[Token](&j.object, func(b buffer[C.il_token]) { C.il_job_read_tokens(j.id, b.out, b.cap, b.len, b.e) })
}

func (j *jobState) readFloats() ([]float32, error) {
	return drain[float32](&j.object, func(b buffer[C.float]) { C.il_job_read_floats(j.id, b.out, b.cap, b.len, b.e) })
}
