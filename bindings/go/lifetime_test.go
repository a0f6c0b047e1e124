package inlay_test

import (
	"io"
	"runtime"
	"testing"
	"weak"

	"inlay"
)

func TestClosedObjectsGiveErrors(t *testing.T) {
	rt, ctx := newRuntime(t), t.Context()
	model, source := load(t, rt, "tiny-llama"), newSource(t)
	session := prompted(t, model)
	snapshot, answer := must(session.Snapshot()), must(session.StartGenerate(ctx))
	for _, c := range []struct {
		object io.Closer
		use    func() error
	}{
		{source, func() error { return source.AddBytes("late", []byte{1}) }},
		{source, func() error { return errorOf(rt.LoadModel(ctx, "", inlay.WithSource(source))) }},
		{model, func() error { return errorOf(model.Embed(ctx, []string{"Hi"})) }},
		{answer, func() error { return errorOf(answer.Poll()) }},
		{answer, func() error { return errorOf(answer.Wait()) }},
		{snapshot, func() error { return errorOf(snapshot.ReadAt(make([]byte, 1), 0)) }},
		{snapshot, func() error { return session.Restore(ctx, snapshot) }},
		{session, func() error { return errorOf(session.Logits()) }},
		{rt, func() error { return errorOf(rt.Step(0)) }},
	} {
		check(c.object.Close())
		check(c.object.Close())
		fails(t, c.use(), inlay.ErrInvalidHandle)
	}
}

func TestZeroValuesGiveErrors(t *testing.T) {
	fails(t, errorOf(new(inlay.Runtime).LoadModel(t.Context(), llamaPath)), inlay.ErrInvalidHandle)
	fails(t, errorOf(new(inlay.Model).NewSession()), inlay.ErrInvalidHandle)
	fails(t, errorOf(new(inlay.Session).StartGenerate(t.Context())), inlay.ErrInvalidHandle)
	fails(t, new(inlay.Source).AddBytes("a", []byte{1}), inlay.ErrInvalidHandle)
	refused(t, new(inlay.Session).Restore(t.Context(), nil), "nil")
	check(new(inlay.Snapshot).Close())
}

func TestClosingARuntimeWakesEveryWaiter(t *testing.T) {
	rt, session := held(t)
	ctx := t.Context()
	check(rt.Pause())
	waits := []func(*inlay.Session) error{
		func(s *inlay.Session) error { return s.Decode(ctx, gold.Prompt) },
		func(s *inlay.Session) error { return errorOf(s.Generate(ctx)) },
		func(s *inlay.Session) error {
			job, err := s.StartDecode(ctx, gold.Prompt)
			if err == nil {
				_, err = job.Wait()
			}
			return err
		},
		func(s *inlay.Session) error {
			answer, err := s.StartGenerate(ctx)
			if err == nil {
				for _, err = range answer.Text() {
				}
			}
			return err
		},
	}
	errs := make(chan error)
	for _, wait := range waits {
		go func() { errs <- wait(must(session.Fork())) }()
	}
	eventually(func() bool { return must(rt.Step(0)) == len(waits) })
	check(rt.Close())
	for range waits {
		fails(t, <-errs, inlay.ErrInvalidHandle)
	}
	eventually(func() bool { return !stacksHold("inlay.(*watcher)") })
}

func TestASessionKeepsItsRuntimeAndNoLonger(t *testing.T) {
	rt := cpuRuntime()
	model := must(rt.LoadModel(t.Context(), llamaPath, exact))
	session, weakRuntime, weakModel := must(model.NewSession()), weak.Make(rt), weak.Make(model)
	eventually(func() bool { return weakModel.Value() == nil })
	equal(t, weakRuntime.Value() != nil, true)
	check(session.Decode(t.Context(), gold.Prompt))
	equal(t, must(must(session.StartGenerate(t.Context(), greedy, goldLength)).Wait()).Tokens, gold.Continuation)
	eventually(func() bool { return weakRuntime.Value() == nil })
}

func TestTheCollectorFreesAForgottenSession(t *testing.T) {
	model := llama(t)
	session := must(model.NewSession())
	check(session.Decode(t.Context(), gold.Prompt))
	snapshot := must(session.Snapshot())
	equal(t, must(model.CacheBytes()) > 0, true)
	runtime.KeepAlive(snapshot)
	eventually(func() bool { return must(model.CacheBytes()) == 0 })
}

func TestAForgottenJobRunsToItsEnd(t *testing.T) {
	rt, session := held(t)
	answer := must(session.StartGenerate(t.Context(), greedy, goldLength))
	done, forgotten := answer.Done(), weak.Make(answer.Job)
	eventually(func() bool { return forgotten.Value() == nil })
	stepUntil(rt, func() bool { return must(rt.Step(0)) == 0 })
	<-done
	equal(t, must(session.Tokens())[len(gold.Prompt):], gold.Continuation)
}
