package inlay

// #include <inlay.h>
import "C"

import "context"

// Verdict is how far [Session.Verify] followed the guesses.
type Verdict struct {
	// Last is the index of the last token that was appended.
	Last int
	// Next is the token that was picked to follow it. It is not appended: pass it first in the next call.
	Next Token
}

// Verify appends tokens[0], and then those of the other tokens, which are guesses, that [Session.Sample] would have
// picked one by one. They are all run at once. There may be 64 tokens. If it fails, the session is as it was.
//
// With nil parents the tokens are a chain. For a tree, parents has -1, and then for each guess the index of the earlier
// token that it would follow.
func (s *Session) Verify(
	ctx context.Context, tokens []Token, parents []int32, options ...VerifyOption,
) (Verdict, error) {
	return s.verify(tokens, parents, options).run(ctx)
}

// StartVerify starts [Session.Verify] as a job.
func (s *Session) StartVerify(
	ctx context.Context, tokens []Token, parents []int32, options ...VerifyOption,
) (*Job[Verdict], error) {
	return s.verify(tokens, parents, options).start(ctx)
}

func (s *Session) verify(tokens []Token, parents []int32, options []VerifyOption) work[Verdict] {
	// C takes one count for both.
	if parents != nil && len(parents) != len(tokens) {
		return work[Verdict]{err: newError(ErrInvalidArgument,
			"%d tokens have %d parents: pass one for each", len(tokens), len(parents))}
	}
	return work[Verdict]{runtime: s.runtime, uses: s, settings: gather(options), collect: (*jobState).verdict,
		begin: func(o C.il_options, job *C.il_job, e *C.il_error) {
			count := C.size_t(len(tokens))
			C.il_verify_async(s.handle.id, first[C.il_token](tokens), first[C.int32_t](parents), count, o, job, e)
		}}
}

func (j *jobState) verdict() (Verdict, error) {
	var last C.size_t
	var next C.il_token
	err := j.call(func(e *C.il_error) { C.il_job_verdict(j.id, &last, &next, e) })
	return Verdict{Last: int(last), Next: Token(next)}, err
}
