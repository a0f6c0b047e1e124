package inlay_test

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"strings"
	"testing"
	"time"

	"inlay"
)

var (
	llamaPath = dataPath("tiny-llama")
	loraPath  = dataPath("adapters/tiny-llama")
	exact     = inlay.WithPrecision(inlay.PrecisionExact)
	manual    = inlay.WithDrive(inlay.DriveManual)
	greedy    = inlay.WithTemperature(0)

	gold = readJSON[struct {
		Prompt       []inlay.Token            `json:"prompt_ids"`
		Continuation []inlay.Token            `json:"continuation"`
		LastHidden   []float32                `json:"last_hidden"`
		Layers       []struct{ Norm float32 } `json:"layer_hidden"`
	}]("tiny-llama/gold.json")
	goldLogits = readFloats("tiny-llama/last_logits.bin")
	goldLength = inlay.WithMaxTokens(len(gold.Continuation))
)

// must panics, because a function that is given a call's two results can't be given the test too.
func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func errorOf[T any](_ T, err error) error { return err }

func dataPath(name string) string { return filepath.Join("..", "..", "tests", "data", name) }

func readJSON[T any](name string) (value T) {
	check(json.Unmarshal(must(os.ReadFile(dataPath(name))), &value))
	return value
}

func readFloats(name string) []float32 {
	bytes := must(os.ReadFile(dataPath(name)))
	values := make([]float32, len(bytes)/4)
	must(binary.Decode(bytes, binary.LittleEndian, values))
	return values
}

func closeAfter[T io.Closer](t *testing.T, object T) T {
	t.Cleanup(func() { check(object.Close()) })
	return object
}

func cpuRuntime(options ...inlay.RuntimeOption) *inlay.Runtime {
	return must(inlay.NewRuntime(append(options, inlay.WithBackend(inlay.BackendCPU), inlay.WithThreads(1))...))
}

func newRuntime(t *testing.T, options ...inlay.RuntimeOption) *inlay.Runtime {
	return closeAfter(t, cpuRuntime(options...))
}

func load(t *testing.T, rt *inlay.Runtime, name string) *inlay.Model {
	return closeAfter(t, must(rt.LoadModel(t.Context(), dataPath(name), exact)))
}

func llama(t *testing.T) *inlay.Model { return load(t, newRuntime(t), "tiny-llama") }

// prompted is a session that has run the prompt of gold.json.
func prompted(t *testing.T, model *inlay.Model) *inlay.Session {
	session := closeAfter(t, must(model.NewSession()))
	check(session.Decode(t.Context(), gold.Prompt))
	return session
}

// held is a prompted session whose jobs stand still until the test steps them.
func held(t *testing.T) (*inlay.Runtime, *inlay.Session) {
	rt := newRuntime(t, manual)
	return rt, prompted(t, load(t, rt, "tiny-llama"))
}

// stepUntil steps in small budgets, so that a job has hardly gone on once the condition holds.
func stepUntil(rt *inlay.Runtime, condition func() bool) {
	for !condition() {
		must(rt.Step(20 * time.Microsecond))
	}
}

func isDone[T any](job *inlay.Job[T]) bool {
	select {
	case <-job.Done():
		return true
	default:
		return false
	}
}

// eventually has no limit of its own: a condition that never holds runs into that of go test.
func eventually(condition func() bool) {
	for !condition() {
		runtime.GC()
		time.Sleep(time.Millisecond)
	}
}

func stacksHold(function string) bool {
	stacks := make([]byte, 1<<20)
	return strings.Contains(string(stacks[:runtime.Stack(stacks, true)]), function)
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v, want %+v", got, want)
	}
}

func near(t *testing.T, got, want []float32) {
	t.Helper()
	equal(t, len(got), len(want))
	for i := range want {
		if !(math.Abs(float64(got[i]-want[i])) < 1e-3) {
			t.Fatalf("number %d is %v, want %v", i, got[i], want[i])
		}
	}
}

func holds(t *testing.T, text, part string) {
	t.Helper()
	if !strings.Contains(text, part) {
		t.Fatalf("%q lacks %q", text, part)
	}
}

func fails(t *testing.T, err error, targets ...error) {
	t.Helper()
	for _, target := range targets {
		if !errors.Is(err, target) {
			t.Fatalf("got the error %v, want %v", err, target)
		}
	}
}

func refused(t *testing.T, err error, part string) {
	t.Helper()
	fails(t, err, inlay.ErrInvalidArgument)
	holds(t, err.Error(), part)
}

func norm(vector []float32) float32 {
	var sum float64
	for _, value := range vector {
		sum += float64(value * value)
	}
	return float32(math.Sqrt(sum))
}
