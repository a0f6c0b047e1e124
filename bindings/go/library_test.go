package inlay_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"regexp"
	"testing"

	"inlay"
)

func TestVersion(t *testing.T) {
	equal(t, regexp.MustCompile(`^\d+\.\d+\.\d+`).MatchString(inlay.Version()), true)
}

func TestAdaptersAreThoseThatARuntimeCanName(t *testing.T) {
	adapters := must(inlay.Adapters())
	for _, adapter := range adapters {
		equal(t, adapter.Name != "", true)
		holds(t, "discrete integrated other software", adapter.Kind.String())
	}
	fails(t, errorOf(inlay.NewRuntime(inlay.WithAdapter(fmt.Sprint(len(adapters))))), inlay.ErrNoDevice)
}

func TestAnErrorHasItsStatusAndMessage(t *testing.T) {
	_, err := newRuntime(t).LoadModel(t.Context(), "no-such-model")
	var failure *inlay.Error
	equal(t, errors.As(err, &failure), true)
	equal(t, failure.Status, inlay.ErrIO)
	holds(t, failure.Message, "no-such-model")
	equal(t, err.Error(), "inlay: IL_ERR_IO: "+failure.Message)
	equal(t, errors.Is(err, inlay.ErrBadModel), false)
}

func TestConstantsOfALaterLibraryCanBePrinted(t *testing.T) {
	equal(t, fmt.Sprintln(inlay.Status(99), inlay.FinishReason(98), inlay.AdapterKind(97)), "IL_ERR_UNKNOWN 98 97\n")
	equal(t, fmt.Sprintln(inlay.ErrBusy, inlay.FinishContextFull), "IL_ERR_BUSY context_full\n")
}

func TestAPlanForetellsTheModel(t *testing.T) {
	rt := newRuntime(t)
	model := load(t, rt, "tiny-llama")
	plan := must(inlay.PlanModel(llamaPath, inlay.BackendCPU, exact, inlay.WithContext(64), inlay.WithThreads(1)))
	equal(t, plan.Context, 64)
	// Keys and values, of two layers, with two heads of 24 floats, and perhaps padding.
	equal(t, plan.KVBytesPerToken >= 2*2*2*24*4, true)
	info := model.Info()
	equal(t, 0 < info.WeightBytes && info.WeightBytes <= plan.WeightBytes, true)
	equal(t, info, inlay.ModelInfo{
		Architecture: "llama", IsDecoder: true, VocabSize: 401, HiddenSize: 96, Layers: 2, Context: 1024,
		MaxTextTokens: 1024, WeightBytes: info.WeightBytes, Backend: inlay.BackendCPU, Device: info.Device,
	})
	equal(t, must(rt.MemoryBytes()) >= plan.WeightBytes+plan.ActivationBytes, true)
	holds(t, must(rt.ReadLog()), info.Device)
	equal(t, must(rt.ReadLog()), "")

	equal(t, must(model.CacheBytes()), 0)
	prompted(t, model)
	equal(t, must(model.CacheBytes()) >= int64(len(gold.Prompt))*plan.KVBytesPerToken, true)
	refused(t, errorOf(inlay.PlanModel(llamaPath, inlay.BackendAuto)), "auto")
}

func TestAWarmModelKeepsItsGuards(t *testing.T) {
	job := must(newRuntime(t).StartLoadModel(t.Context(), llamaPath, exact, inlay.WithGuards(true)))
	model := must(job.Wait())
	equal(t, must(job.Wait()) == model, true)
	check(model.WarmUp(t.Context()))
	must(must(model.StartWarmUp(t.Context(), inlay.WithPriority(1))).Wait())
	near(t, must(prompted(t, model).Logits())[0], goldLogits)
	check(model.CheckGuards())
	refused(t, llama(t).CheckGuards(), "guards")
}

func TestOptionsCanBeSetByName(t *testing.T) {
	session := prompted(t, llama(t))
	reply := must(session.Generate(t.Context(), inlay.WithMaxTokens(9), nil,
		inlay.WithOption("max_tokens", uint8(3)),
		inlay.WithOption("temperature", float32(0)),
		inlay.WithOption("ignore_eos", true),
		inlay.WithOption("stop", []string{"never"}),
		inlay.WithOption("logit_bias", json.RawMessage(`{"2": 100}`))))
	equal(t, reply.Tokens, []inlay.Token{2, 2, 2})
}

func TestBadOptionsAreRefused(t *testing.T) {
	session := prompted(t, llama(t))
	for part, option := range map[string]inlay.GenerateOption{
		"nearest is `temperature`": inlay.WithOption("temprature", 1),
		"from 0 to 1":              inlay.WithTopP(2),
		"can't be the struct":      inlay.WithOption("seed", struct{}{}),
		"can't be the uint64":      inlay.WithOption("seed", uint64(math.MaxUint64)),
		"can't be the <nil>":       inlay.WithOption("seed", nil),
		"has no JSON":              inlay.WithJSONSchema(make(chan int)),
		"UTF-8":                    inlay.WithStop("\xff"),
	} {
		refused(t, errorOf(session.Generate(t.Context(), option)), part)
	}
}

// The library names the key and the value that it refuses, which shows that both reached it.
func TestTypedOptionsReachTheLibrary(t *testing.T) {
	rt, session := held(t)
	ctx := t.Context()
	for part, err := range map[string]error{
		"`cpu_kernels`":       errorOf(inlay.NewRuntime(inlay.WithCPUKernels("abacus"))),
		"`gpu_slice_us`":      errorOf(inlay.NewRuntime(inlay.WithGPUSliceUs(1))),
		"-1099511627776":      errorOf(inlay.NewRuntime(inlay.WithMemoryLimit(-1 << 40))),
		"q4_k_m":              errorOf(rt.LoadModel(ctx, llamaPath, inlay.WithWeights("q1"))),
		"`kv`":                errorOf(rt.LoadModel(ctx, llamaPath, inlay.WithKV("q1"))),
		"`pooling`":           errorOf(load(t, rt, "tiny-bert").Embed(ctx, nil, inlay.WithPooling("max"))),
		"`top_k`":             errorOf(session.Sample(inlay.WithTopK(-1))),
		"`min_p`":             errorOf(session.Sample(inlay.WithMinP(1.5))),
		"`frequency_penalty`": errorOf(session.Sample(inlay.WithFrequencyPenalty(101))),
		"`presence_penalty`":  errorOf(session.Sample(inlay.WithPresencePenalty(101))),
		"grammar":             errorOf(session.Generate(ctx, inlay.WithGrammar("start: ("))),
		"`date`":              errorOf(session.Generate(ctx, inlay.WithDate("2025-03-31"))),
	} {
		refused(t, err, part)
	}
}

func TestANULInANameIsRefused(t *testing.T) {
	rt, session := held(t)
	ctx, path, source := t.Context(), llamaPath+"\x00.old", closeAfter(t, must(inlay.NewSource()))
	for _, err := range []error{
		errorOf(rt.LoadModel(ctx, path)),
		errorOf(rt.LoadSnapshot(ctx, path)),
		errorOf(load(t, rt, "tiny-llama").LoadLoRA(ctx, path)),
		errorOf(inlay.PlanModel(path, inlay.BackendCPU)),
		errorOf(session.Say(ctx, "user\x00", "Hi")),
		errorOf(session.Sample(inlay.WithOption("seed\x00", 1))),
		must(session.Snapshot()).Save(ctx, t.TempDir()+"/save\x00"),
		source.AddBytes("a\x00", nil),
		source.AddFileRange("a", path, 0, 1),
	} {
		refused(t, err, "holds a NUL")
	}
}

func TestANULInATextIsKept(t *testing.T) {
	const text = "a\x00b"
	model := llama(t)
	equal(t, must(model.Detokenize(must(model.Tokenize(text, inlay.WithAddSpecial(false))))), text)

	session := must(model.NewSession())
	answer := must(session.StartSay(t.Context(), "user", text, inlay.WithRegex(text)))
	equal(t, joinText(answer), text)
	want := []inlay.Message{{Role: "user", Content: text}, {Role: "assistant", Content: text}}
	equal(t, must(session.Messages()), want)

	counts := must(model.Embed(t.Context(), []string{"a", text})).TokenCounts
	equal(t, counts[1], counts[0]+2)
}
