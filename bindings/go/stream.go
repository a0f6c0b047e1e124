package inlay

// #include <inlay.h>
import "C"

import (
	"cmp"
	"iter"
)

// Generation is a job whose output can be read as it comes. Each piece is read once, and is kept until then.
// [Job.Wait] gives the whole reply, whatever has been read.
type Generation struct {
	*Job[*Reply]
}

func asGeneration(job *Job[*Reply], err error) (*Generation, error) {
	if err != nil {
		return nil, err
	}
	return &Generation{job}, nil
}

// Chunk is what a generation has made since the last one. Its fields are separate streams, which needn't keep step.
type Chunk struct {
	Text      string    // The answer, in whole characters, without control tokens or the stop string.
	Reasoning string    // What a thinking model writes before its answer.
	Tokens    []Token   // Every token, EOS and stop strings included.
	Logprobs  []float32 // That of each token under WithLogprobs, or of each choice under WithChoices.
}

// Text yields the answer in pieces of whole characters until the job ends. An error is the last thing that it yields.
// Leaving the loop early cancels the job, so the session is free after the loop however that ends.
func (g *Generation) Text() iter.Seq2[string, error] {
	return stream(g.Job, g.state.readText, func(text string) bool { return text == "" })
}

// Chunks is like [Generation.Text], but yields all of the output.
func (g *Generation) Chunks() iter.Seq2[Chunk, error] {
	return stream(g.Job, g.Poll, func(c Chunk) bool {
		return len(c.Text)+len(c.Reasoning)+len(c.Tokens)+len(c.Logprobs) == 0
	})
}

// Poll returns the output that is ready, which may be none, and never blocks. It suits a loop of frames. Poll once
// more after [Job.Done], since the last words arrive with the end.
func (g *Generation) Poll() (Chunk, error) {
	job := g.state
	// The answer is read first, so that none of it can come ahead of its reasoning.
	text, textErr := job.readText()
	reasoning, reasoningErr := asString(drain[byte](&job.object, func(b buffer[C.char]) {
		C.il_job_read_reasoning(job.id, b.out, b.cap, b.len, b.e)
	}))
	tokens, tokensErr := job.readTokens()
	logprobs, logprobsErr := job.readFloats()
	return Chunk{text, reasoning, tokens, logprobs}, cmp.Or(textErr, reasoningErr, tokensErr, logprobsErr)
}

func stream[T, R any](job *Job[R], read func() (T, error), isEmpty func(T) bool) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		defer job.Cancel()
		var err error
		for hasEnded := false; err == nil && !hasEnded; {
			news := job.state.runtime.watcher.nextNews()
			hasEnded = job.state.hasEnded()
			var piece T
			if piece, err = read(); !isEmpty(piece) && !yield(piece, nil) {
				return
			}
			if err == nil {
				select {
				case <-news:
				case <-job.Done():
				}
			}
		}
		if err == nil {
			err = job.state.err
		}
		if err != nil {
			var none T
			yield(none, err)
		}
	}
}
