package inlay_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"inlay"
)

// begun is a generation without an end of its own that has made some text, and now stands still.
func begun(ctx context.Context, rt *inlay.Runtime, session *inlay.Session) *inlay.Generation {
	answer := must(session.StartGenerate(ctx, greedy, inlay.WithIgnoreEOS(true)))
	stepUntil(rt, func() bool { return len(must(session.Tokens())) > len(gold.Prompt)+1 })
	return answer
}

func TestAContextThatIsDoneStartsNothing(t *testing.T) {
	_, session := held(t)
	ctx, cancel := context.WithDeadline(t.Context(), time.Time{})
	defer cancel()
	fails(t, session.Decode(ctx, gold.Continuation), context.DeadlineExceeded, inlay.ErrCancelled)
	fails(t, errorOf(session.StartGenerate(ctx)), context.DeadlineExceeded, inlay.ErrCancelled)
	equal(t, must(session.Tokens()), gold.Prompt)
}

func TestAContextEndsABlockingCall(t *testing.T) {
	rt, session := held(t)
	check(rt.Pause())
	ctx, cancel := context.WithCancelCause(t.Context())
	cause := errors.New("the player left")
	go func() {
		eventually(func() bool { return must(rt.Step(0)) == 1 })
		cancel(cause)
	}()
	fails(t, session.Decode(ctx, gold.Continuation), context.Canceled, cause, inlay.ErrCancelled)
	check(rt.Resume())
	equal(t, must(session.Generate(t.Context(), greedy, goldLength)).Tokens, gold.Continuation)
}

func TestAContextEndsAStreamAndLeavesTheReplySoFar(t *testing.T) {
	rt, session := held(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	answer := begun(ctx, rt, session)
	var all string
	var errs []error
	for text, err := range answer.Text() {
		all, errs = all+text, append(errs, err)
		cancel()
	}
	check(errors.Join(errs[:len(errs)-1]...))
	fails(t, errs[len(errs)-1], context.Canceled, inlay.ErrCancelled)
	reply, err := answer.Wait()
	fails(t, err, context.Canceled, inlay.ErrCancelled)
	equal(t, reply.FinishReason, inlay.FinishCancelled)
	equal(t, reply.Text, all)
}

func TestAContextDoesNotUndoAJobThatHasEnded(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	answer := must(prompted(t, llama(t)).StartGenerate(ctx, greedy, goldLength))
	<-answer.Done()
	cancel()
	equal(t, must(answer.Wait()).Tokens, gold.Continuation)
}

func TestLeavingTheLoopCancelsAndFreesTheSession(t *testing.T) {
	rt, session := held(t)
	answer := begun(t.Context(), rt, session)
	fails(t, session.Decode(t.Context(), gold.Prompt), inlay.ErrBusy)
	for range answer.Text() {
		break
	}
	equal(t, isDone(answer.Job), true)
	reply := must(answer.Wait())
	equal(t, reply.FinishReason, inlay.FinishCancelled)
	rest := must(session.Generate(t.Context(), inlay.WithResume(true), goldLength))
	equal(t, slices.Concat(reply.Tokens, rest.Tokens)[:len(gold.Continuation)], gold.Continuation)
}

func TestACancelledDecodeChangesNothing(t *testing.T) {
	_, session := held(t)
	job := must(session.StartDecode(t.Context(), gold.Continuation))
	check(job.Cancel())
	_, err := job.Wait()
	fails(t, err, inlay.ErrCancelled)
	equal(t, errors.Is(err, context.Canceled), false)
	equal(t, must(session.Tokens()), gold.Prompt)
}

func TestWaitingForAJobDoesNoWork(t *testing.T) {
	rt, session := held(t)
	answer := must(session.StartGenerate(t.Context(), greedy, goldLength))
	streamed := make(chan inlay.Chunk)
	go func() { streamed <- joinChunks(answer) }()
	eventually(func() bool { return stacksHold("il_runtime_watch") && stacksHold("joinChunks") })
	equal(t, must(session.Tokens()), gold.Prompt)

	stepUntil(rt, func() bool { return must(rt.Step(0)) == 0 })
	equal(t, isDone(answer.Job), true)
	equal(t, (<-streamed).Tokens, gold.Continuation)
	eventually(func() bool { return !stacksHold("inlay.(*watcher)") })
}

func TestAPausedJobWaitsWhileOthersGoOn(t *testing.T) {
	rt, session := held(t)
	other := must(session.Fork())
	answer := must(session.StartGenerate(t.Context(), greedy, goldLength))
	check(answer.Pause())
	must(other.Generate(t.Context(), greedy, goldLength))
	equal(t, must(answer.Poll()), inlay.Chunk{})
	check(answer.Resume())
	stepUntil(rt, func() bool { return isDone(answer.Job) })
	equal(t, must(answer.Poll()).Tokens, gold.Continuation)
}

func TestClosingAJobWakesItsWaiters(t *testing.T) {
	_, session := held(t)
	job := must(session.StartDecode(t.Context(), gold.Continuation))
	waited := make(chan error)
	go func() { waited <- errorOf(job.Wait()) }()
	check(job.Close())
	fails(t, <-waited, inlay.ErrCancelled)
	check(session.Decode(t.Context(), gold.Continuation))
}
