package inlay

// #include <inlay.h>
import "C"

import (
	"context"
	"slices"
)

// Decode appends tokens and runs them: any number that fits the context. If it fails, the session is as it was.
func (s *Session) Decode(ctx context.Context, tokens []Token, options ...DecodeOption) error {
	return errorOf(s.decode(tokens, options).run(ctx))
}

// StartDecode starts [Session.Decode] as a job.
func (s *Session) StartDecode(ctx context.Context, tokens []Token, options ...DecodeOption) (*Job[Outcome], error) {
	return s.decode(tokens, options).start(ctx)
}

func (s *Session) decode(tokens []Token, options []DecodeOption) work[Outcome] {
	return s.change(gather(options), func(o C.il_options, job *C.il_job, e *C.il_error) {
		C.il_decode_async(s.handle.id, first[C.il_token](tokens), C.size_t(len(tokens)), o, job, e)
	})
}

// DecodeEmbeds is [Session.Decode] with rows of [ModelInfo.HiddenSize] numbers in place of tokens' embeddings.
func (s *Session) DecodeEmbeds(ctx context.Context, rows [][]float32, options ...DecodeOption) error {
	return errorOf(s.decodeEmbeds(rows, options).run(ctx))
}

// StartDecodeEmbeds starts [Session.DecodeEmbeds] as a job.
func (s *Session) StartDecodeEmbeds(
	ctx context.Context, rows [][]float32, options ...DecodeOption,
) (*Job[Outcome], error) {
	return s.decodeEmbeds(rows, options).start(ctx)
}

func (s *Session) decodeEmbeds(rows [][]float32, options []DecodeOption) work[Outcome] {
	for i, row := range rows {
		// C takes the width on trust.
		if len(row) != s.hiddenSize {
			return work[Outcome]{err: newError(ErrInvalidArgument,
				"row %d has %d numbers, and the model's hidden size is %d", i, len(row), s.hiddenSize)}
		}
	}
	return s.change(gather(options), func(o C.il_options, job *C.il_job, e *C.il_error) {
		C.il_decode_embeds_async(s.handle.id, first[C.float](slices.Concat(rows...)), C.size_t(len(rows)), o, job, e)
	})
}

// Rewind keeps the first length tokens, and the messages that were complete at that length. 0 resets the session.
func (s *Session) Rewind(ctx context.Context, length int, options ...JobOption) error {
	return errorOf(s.rewind(length, options).run(ctx))
}

// StartRewind starts [Session.Rewind] as a job.
func (s *Session) StartRewind(ctx context.Context, length int, options ...JobOption) (*Job[Outcome], error) {
	return s.rewind(length, options).start(ctx)
}

func (s *Session) rewind(length int, options []JobOption) work[Outcome] {
	if err := notNegative("length", int64(length)); err != nil {
		return work[Outcome]{err: err}
	}
	return s.change(gather(options), func(o C.il_options, job *C.il_job, e *C.il_error) {
		C.il_session_rewind_async(s.handle.id, C.size_t(length), o, job, e)
	})
}

// change is a job that changes the session, wholly or not at all.
func (s *Session) change(settings settings, begin func(C.il_options, *C.il_job, *C.il_error)) work[Outcome] {
	return work[Outcome]{runtime: s.runtime, uses: s, settings: settings, begin: begin, collect: (*jobState).outcome}
}
