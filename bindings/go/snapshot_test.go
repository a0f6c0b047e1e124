package inlay_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"
	"testing/iotest"

	"inlay"
)

func bytesOf(snapshot *inlay.Snapshot) []byte {
	var all bytes.Buffer
	if must(snapshot.WriteTo(&all)) != int64(all.Len()) {
		panic("WriteTo gave a wrong count")
	}
	return all.Bytes()
}

func TestASnapshotComesBackByEveryRoute(t *testing.T) {
	rt, ctx := newRuntime(t), t.Context()
	model, path := load(t, rt, "tiny-llama"), filepath.Join(t.TempDir(), "save")
	snapshot := must(prompted(t, model).Snapshot())
	check(snapshot.Save(ctx, path))
	must(must(snapshot.StartSave(ctx, path+"2")).Wait())
	equal(t, bytesOf(snapshot), must(os.ReadFile(path)))

	for _, route := range []*inlay.Snapshot{
		snapshot,
		must(prompted(t, llama(t)).Snapshot()),
		must(rt.LoadSnapshot(ctx, path)),
		must(must(rt.StartLoadSnapshot(ctx, path+"2")).Wait()),
		must(rt.ReadSnapshot(ctx, iotest.HalfReader(bytes.NewReader(bytesOf(snapshot))))),
	} {
		session := must(model.NewSession())
		check(session.Restore(ctx, route, inlay.WithPriority(1)))
		equal(t, must(session.Generate(ctx, greedy, goldLength)).Tokens, gold.Continuation)
	}
}

func TestACompactSnapshotRunsItsTokensAgain(t *testing.T) {
	snapshot := must(prompted(t, llama(t)).Snapshot(inlay.WithKind(inlay.SnapshotKindCompact)))
	must(must(snapshot.StartExport(t.Context())).Wait())
	session := must(llama(t).NewSession())
	equal(t, must(must(session.StartRestore(t.Context(), snapshot)).Wait()).TokensRun, len(gold.Prompt))
	near(t, must(session.Logits())[0], goldLogits)
}

func TestOtherWeightsNeedAReplay(t *testing.T) {
	model := llama(t)
	adapted := must(model.NewSession(inlay.WithLoRA(must(model.LoadLoRA(t.Context(), loraPath)))))
	check(adapted.Decode(t.Context(), gold.Prompt))
	snapshot, session := must(adapted.Snapshot()), must(model.NewSession(inlay.WithPrefixCache(false)))
	fails(t, session.Restore(t.Context(), snapshot), inlay.ErrWrongModel)
	check(session.Restore(t.Context(), snapshot, inlay.WithReplay(true)))
	near(t, must(session.Logits())[0], goldLogits)
}

func TestASnapshotIsAReaderAt(t *testing.T) {
	snapshot := must(prompted(t, llama(t)).Snapshot(inlay.WithKind(inlay.SnapshotKindCompact)))
	check(snapshot.Export(t.Context()))
	size, room := must(snapshot.Size()), make([]byte, 8)
	check(iotest.TestReader(io.NewSectionReader(snapshot, 0, size), bytesOf(snapshot)))
	for offset, want := range map[int64]int{size - 3: 3, size: 0, size + 1: 0} {
		n, err := snapshot.ReadAt(room, offset)
		equal(t, []any{n, err}, []any{want, io.EOF})
	}
	refused(t, errorOf(snapshot.ReadAt(room, -1)), "negative")
}

func TestDamagedBytesAreRefusedWhateverSizeTheyClaim(t *testing.T) {
	rt, session := held(t)
	whole := bytesOf(must(session.Snapshot()))
	boastful := bytes.Clone(whole)
	binary.LittleEndian.PutUint64(boastful[16:], 1<<60)
	for _, damaged := range [][]byte{nil, whole[:len(whole)/2], boastful} {
		snapshot := must(rt.ReadSnapshot(t.Context(), bytes.NewReader(damaged)))
		equal(t, must(snapshot.Size()), int64(len(damaged)))
		fails(t, session.Restore(t.Context(), snapshot), inlay.ErrBadSnapshot)
	}
	equal(t, must(session.Tokens()), gold.Prompt)
}

func TestReadingASnapshotHeedsItsReaderAndContext(t *testing.T) {
	rt, cause := newRuntime(t), errors.New("the disk is gone")
	fails(t, errorOf(rt.ReadSnapshot(t.Context(), iotest.ErrReader(cause))), inlay.ErrIO, cause)

	ctx, cancel := context.WithCancel(t.Context())
	reader, writer := io.Pipe()
	defer reader.Close()
	go func() {
		for err := error(nil); err == nil; cancel() {
			_, err = writer.Write([]byte("endless"))
		}
	}()
	fails(t, errorOf(rt.ReadSnapshot(ctx, reader)), inlay.ErrCancelled, context.Canceled)
}

func TestAContextEndsTheRestoreOfAnotherModelsSnapshot(t *testing.T) {
	snapshot := must(prompted(t, llama(t)).Snapshot())
	rt, target := held(t)
	check(rt.Pause())
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		eventually(func() bool { return must(rt.Step(0)) == 1 })
		cancel()
	}()
	fails(t, target.Restore(ctx, snapshot), context.Canceled)
}
