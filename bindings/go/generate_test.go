package inlay_test

import (
	"encoding/json"
	"os"
	"slices"
	"sync"
	"testing"
	"unicode/utf8"

	"inlay"
)

func joinText(answer *inlay.Generation) (all string) {
	for text, err := range answer.Text() {
		if all += must(text, err); text == "" || !utf8.ValidString(text) {
			panic("a piece is not one or more whole characters")
		}
	}
	return all
}

func joinChunks(answer *inlay.Generation) (all inlay.Chunk) {
	for chunk, err := range answer.Chunks() {
		check(err)
		all.Text += chunk.Text
		all.Reasoning += chunk.Reasoning
		all.Tokens = append(all.Tokens, chunk.Tokens...)
		all.Logprobs = append(all.Logprobs, chunk.Logprobs...)
	}
	return all
}

// thinker is tiny-llama with a template for tools and reasoning, whose tags are the tokens 399 and 400.
func thinker(t *testing.T) *inlay.Model {
	tokenizer := readJSON[map[string]any]("tiny-llama/tokenizer.json")
	bpe := tokenizer["model"].(map[string]any)
	for word, id := range bpe["vocab"].(map[string]any) {
		if id.(float64) >= 399 {
			delete(bpe["vocab"].(map[string]any), word)
		}
	}
	merges := bpe["merges"].([]any)
	bpe["merges"] = merges[:len(merges)-2]
	for i, tag := range []string{"<think>", "</think>"} {
		tokenizer["added_tokens"] = append(tokenizer["added_tokens"].([]any), map[string]any{
			"id": 399 + i, "content": tag,
			"special": false, "normalized": false, "single_word": false, "lstrip": false, "rstrip": false,
		})
	}
	files := llamaFiles()
	files["tokenizer.json"].Data = must(json.Marshal(tokenizer))
	files["chat_template.jinja"].Data = must(os.ReadFile(dataPath("templates/hermes.jinja")))
	source := newSource(t)
	check(source.AddFS(files))
	return must(newRuntime(t).LoadModel(t.Context(), "", inlay.WithSource(source)))
}

func TestStreamsJoinToTheReply(t *testing.T) {
	model := llama(t)
	answer := must(prompted(t, model).StartGenerate(t.Context(), greedy, goldLength, inlay.WithLogprobs(2)))
	all, reply := joinChunks(answer), must(answer.Wait())
	equal(t, all.Tokens, gold.Continuation)
	equal(t, all.Text, must(model.Detokenize(gold.Continuation)))
	equal(t, reply.Tokens, all.Tokens)
	equal(t, reply.Text, all.Text)
	equal(t, len(reply.Logprobs), len(all.Tokens))
	for i, entry := range reply.Logprobs {
		equal(t, []inlay.Token{entry.Token, entry.Top[0].Token}, []inlay.Token{all.Tokens[i], all.Tokens[i]})
		equal(t, entry.Logprob, all.Logprobs[i])
	}
	equal(t, reply.FinishReason, inlay.FinishLength)
	equal(t, []int{reply.PromptTokens, reply.ReusedTokens}, []int{len(gold.Prompt), len(gold.Prompt)})
	equal(t, reply.Seed, nil)
	equal(t, reply.GenerationTime > 0, true)
	holds(t, string(reply.Raw), `"finish_reason":"length"`)
	equal(t, joinText(answer), "")
}

func TestEachFinishReason(t *testing.T) {
	model := llama(t)
	session := prompted(t, model)
	reason := func(context int, option inlay.GenerateOption) inlay.FinishReason {
		fork := must(session.Fork(inlay.WithContext(context)))
		return must(fork.Generate(t.Context(), greedy, option)).FinishReason
	}
	equal(t, reason(200, inlay.WithLogitBias(map[inlay.Token]float64{2: 100})), inlay.FinishEOS)
	equal(t, reason(200, inlay.WithStop("never", must(model.Detokenize(gold.Continuation[2:4])))), inlay.FinishStop)
	equal(t, reason(200, inlay.WithMaxTokens(0)), inlay.FinishLength)
	equal(t, reason(len(gold.Prompt)+2, inlay.WithStop()), inlay.FinishContextFull)
}

func TestSayingEachTurnEqualsAChatOfAll(t *testing.T) {
	model, chat := llama(t), goldText.Chat[1]
	options := []inlay.GenerateOption{inlay.WithSeed(-1 << 62), inlay.WithMaxTokens(8)}
	said, chatted := must(model.NewSession()), must(model.NewSession())
	must(said.Say(t.Context(), "system", chat.Messages[0].Content, inlay.WithReply(false)))
	reply := must(said.Say(t.Context(), "user", chat.Messages[1].Content, options...))
	equal(t, *reply.Seed, -1<<62)
	equal(t, must(said.Tokens()), slices.Concat(chat.IDs, reply.Tokens))
	equal(t, must(said.Messages())[:2], chat.Messages)
	equal(t, joinText(must(chatted.StartChat(t.Context(), chat.Messages, options...))), reply.Text)
	equal(t, must(chatted.Messages()), must(said.Messages()))
}

func TestOldTurnsAreDropped(t *testing.T) {
	chat := goldText.Chat[2]
	session := must(llama(t).NewSession(inlay.WithContext(len(chat.IDs) - 1)))
	fails(t, errorOf(session.Chat(t.Context(), chat.Messages)), inlay.ErrContextFull)
	reply := must(session.Chat(t.Context(), chat.Messages,
		inlay.WithOverflow(inlay.OverflowDropTurns), inlay.WithMaxTokens(1)))
	equal(t, reply.DroppedMessages, 2)
}

func TestChoicesAreScored(t *testing.T) {
	fails(t, errorOf(prompted(t, llama(t)).Generate(t.Context(), inlay.WithChoices())), inlay.ErrInvalidArgument)
	answer := must(prompted(t, llama(t)).StartGenerate(t.Context(), inlay.WithChoices(" the", " the ferry")))
	reply := must(answer.Wait())
	short, long := reply.Choices[0], reply.Choices[1]
	equal(t, []string{short.Text, long.Text}, []string{" the", " the ferry"})
	equal(t, long.Tokens[:len(short.Tokens)], short.Tokens)
	equal(t, long.Logprob < short.Logprob && short.Logprob < 0, true)
	near(t, must(answer.Poll()).Logprobs, []float32{short.Logprob, long.Logprob})
	equal(t, reply.FinishReason, inlay.FinishLength)
	equal(t, reply.PromptTokens, len(gold.Prompt))
}

func TestReasoningComesApartFromTheAnswer(t *testing.T) {
	model := thinker(t)
	// The penalty takes each bias away once its token is said, so they come in this order.
	biases := map[inlay.Token]int{}
	for rank, token := range must(model.Tokenize("<think>A</think>B", inlay.WithAddSpecial(false),
		inlay.WithParseSpecial(true))) {
		biases[token] = 1000 - 50*rank
	}
	session := must(model.NewSession())
	answer := must(session.StartSay(t.Context(), "user", "hello",
		greedy, inlay.WithLogitBias(biases), inlay.WithRepeatPenalty(100), inlay.WithMaxTokens(4)))
	all, reply := joinChunks(answer), must(answer.Wait())
	equal(t, []string{all.Reasoning, all.Text, reply.Reasoning, reply.Text}, []string{"A", "B", "A", "B"})
	equal(t, must(session.Messages())[1], inlay.Message{Role: "assistant", Content: "B", Reasoning: "A"})
}

func TestAToolIsCalledAndAnswered(t *testing.T) {
	session := must(thinker(t).NewSession())
	tools := inlay.WithTools([]inlay.Tool{{Name: "clock"}, {Name: "weather", Description: "In a city.",
		Parameters: `{"type": "object", "properties": {"city": {"const": "Oslo"}}, "required": ["city"]}`}})
	direct := inlay.WithTemplateArgs(map[string]bool{"enable_thinking": false})
	reply := must(session.Say(t.Context(), "user", "Is it cold?", tools, direct, inlay.WithToolChoice("weather")))
	equal(t, reply.ToolCalls, []inlay.ToolCall{{Name: "weather", Arguments: json.RawMessage(`{"city":"Oslo"}`)}})

	messages := append(must(session.Messages()), inlay.Message{
		Role:  "tool",
		Extra: map[string]any{"content": json.RawMessage(`{"z":1,"a":2}`), "name": json.RawMessage(`"w"`)},
	})
	equal(t, messages[1].ToolCalls, reply.ToolCalls)
	must(session.Chat(t.Context(), messages, tools, inlay.WithReply(false)))
	equal(t, must(session.Messages()), messages)
}

func TestAMessageTakesABareToolCall(t *testing.T) {
	var message inlay.Message
	check(json.Unmarshal([]byte(`{"role": "assistant", "tool_calls": [{"id": "7", "name": "clock"}]}`), &message))
	equal(t, message, inlay.Message{Role: "assistant", ToolCalls: []inlay.ToolCall{{ID: "7", Name: "clock"}}})
}

func TestGoroutinesShareAModel(t *testing.T) {
	model := llama(t)
	session, texts := prompted(t, model), make([]string, 32)
	var group sync.WaitGroup
	for i := range texts {
		group.Add(1)
		go func() {
			defer group.Done()
			if fork := must(session.Fork()); i%2 == 0 {
				texts[i] = joinText(must(fork.StartGenerate(t.Context(), greedy, goldLength)))
			} else {
				texts[i] = must(fork.Generate(t.Context(), greedy, goldLength)).Text
			}
		}()
	}
	group.Wait()
	equal(t, texts, slices.Repeat([]string{must(model.Detokenize(gold.Continuation))}, len(texts)))
}
