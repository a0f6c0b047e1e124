package inlay_test

import (
	"slices"
	"strings"
	"testing"

	"inlay"
)

var goldText = readJSON[struct {
	Tokenize []struct {
		Text, Decoded string
		IDs           []inlay.Token
		BareIDs       []inlay.Token `json:"bare_ids"`
	}
	Chat []struct {
		Messages []inlay.Message
		IDs      []inlay.Token
	}
}]("tiny-llama/text.json")

func TestTokensMatchTheReference(t *testing.T) {
	model, special := llama(t), inlay.WithParseSpecial(true)
	for _, c := range goldText.Tokenize {
		equal(t, must(model.Tokenize(c.Text, special)), c.IDs)
		equal(t, must(model.Tokenize(c.Text, special, inlay.WithAddSpecial(false))), c.BareIDs)
		equal(t, must(model.Detokenize(c.BareIDs)), c.Decoded)
	}
	for _, c := range goldText.Chat {
		equal(t, must(model.TokenizeChat(c.Messages)), c.IDs)
		equal(t, must(model.RenderChat(c.Messages)), must(model.Detokenize(c.IDs)))
	}
	long := strings.Repeat("🦀", 500)
	equal(t, must(model.Detokenize(must(model.Tokenize(long)))), "<s>"+long)
	refused(t, errorOf(model.Detokenize([]inlay.Token{401})), "401")
	refused(t, errorOf(model.TokenizeChat(nil)), "empty")
}

func TestControlTokensCanBeLeftOut(t *testing.T) {
	model := llama(t)
	tokens := must(model.Tokenize("Hi"))
	equal(t, must(model.Detokenize(tokens)), "<s>Hi")
	equal(t, must(model.Detokenize(tokens, inlay.WithSkipSpecial(true))), "Hi")
}

func TestADecodeMatchesTheReference(t *testing.T) {
	session, last := must(llama(t).NewSession()), len(gold.Prompt)-1
	job := must(session.StartDecode(t.Context(), gold.Prompt, inlay.WithOutputs(inlay.OutputsAll)))
	equal(t, must(job.Wait()).TokensRun, len(gold.Prompt))
	equal(t, must(job.Progress()), 1)
	equal(t, must(session.Tokens()), gold.Prompt)
	near(t, must(session.Logits())[last], goldLogits)
	near(t, must(session.Hidden())[last], gold.LastHidden)

	check(session.Rewind(t.Context(), 0))
	check(session.Decode(t.Context(), gold.Prompt, inlay.WithTrace(true)))
	trace := must(session.Trace())
	near(t, []float32{norm(trace[0]), norm(trace[1])}, []float32{gold.Layers[0].Norm, gold.Layers[1].Norm})
}

func TestSamplingByHandGivesTheContinuation(t *testing.T) {
	session := prompted(t, llama(t))
	for _, want := range gold.Continuation {
		equal(t, must(session.Sample(greedy)), want)
		check(session.Decode(t.Context(), []inlay.Token{want}))
	}
}

func TestEmbeddingsStandInForTokens(t *testing.T) {
	model := llama(t)
	session, rows := must(model.NewSession()), must(model.TokenEmbeddings(gold.Prompt))
	check(session.DecodeEmbeds(t.Context(), rows[:9]))
	must(must(session.StartDecodeEmbeds(t.Context(), rows[9:])).Wait())
	near(t, must(session.Logits())[0], goldLogits)
	equal(t, must(session.Tokens()), slices.Repeat([]inlay.Token{-1}, len(rows)))
	refused(t, session.DecodeEmbeds(t.Context(), [][]float32{rows[0], {1}}), "row 1 has 1 numbers")
	fails(t, session.DecodeEmbeds(t.Context(), nil), inlay.ErrInvalidArgument)
}

func TestAForkRewindsAlone(t *testing.T) {
	session := prompted(t, llama(t))
	must(session.Generate(t.Context(), greedy, goldLength))
	fork := must(session.Fork())
	check(fork.Rewind(t.Context(), len(gold.Prompt)+1))
	equal(t, must(must(fork.StartRewind(t.Context(), len(gold.Prompt), inlay.WithPriority(1))).Wait()).TokensRun, 1)
	near(t, must(fork.Logits())[0], goldLogits)
	equal(t, must(session.Tokens()), slices.Concat(gold.Prompt, gold.Continuation))
	refused(t, fork.Rewind(t.Context(), -1), "negative")
	fails(t, errorOf(session.Fork(inlay.WithContext(8))), inlay.ErrContextFull)
}

func TestALoRAMatchesTheReference(t *testing.T) {
	want := readJSON[struct {
		Prompt []inlay.Token `json:"prompt_ids"`
		Full   []float32     `json:"last_logits"`
		Half   []float32     `json:"last_logits_half"`
	}]("adapters/tiny-llama/gold.json")
	model := llama(t)
	logits := func(lora *inlay.LoRA, prompt []inlay.Token) []float32 {
		session := must(model.NewSession(inlay.WithLoRA(lora)))
		check(session.Decode(t.Context(), prompt))
		return must(session.Logits())[0]
	}
	full := must(model.LoadLoRA(t.Context(), loraPath))
	half := must(must(model.StartLoadLoRA(t.Context(), loraPath, inlay.WithScale(0.5))).Wait())
	near(t, logits(full, want.Prompt), want.Full)
	near(t, logits(half, want.Prompt), want.Half)
	near(t, logits(nil, gold.Prompt), goldLogits)
	check(full.Close())
	fails(t, errorOf(model.NewSession(inlay.WithLoRA(full))), inlay.ErrInvalidHandle)
}
