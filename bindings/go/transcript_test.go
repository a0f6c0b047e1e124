package inlay_test

import (
	"bytes"
	"encoding/json"
	"os"
	"testing"

	"inlay"
)

func TestAChatIsEdited(t *testing.T) {
	rt := newRuntime(t)
	session := must(load(t, rt, "tiny-llama").NewSession(greedy))
	must(session.Say(t.Context(), "system", "Be brief.", inlay.WithReply(false)))
	reply := must(session.Say(t.Context(), "user", "Hi", inlay.WithRegex("né à Paris")))
	equal(t, reply.Seed, nil)
	equal(t, must(session.MessageCount()), 3)

	check(session.CutReply(len("né")))
	check(session.SetSystemPrompt("Be kind."))
	edited := []inlay.Message{
		{Role: "system", Content: "Be kind."}, {Role: "user", Content: "Hi"}, {Role: "assistant", Content: "né"},
	}
	equal(t, must(session.Messages()), edited)
	var saved bytes.Buffer
	must(must(session.Snapshot()).WriteTo(&saved))

	refused(t, session.CutReply(4), "it has 3")
	refused(t, session.CutReply(-1), "negative")
	refused(t, session.Undo(4), "has 3")
	refused(t, session.Undo(-1), "negative")
	check(session.Undo(1))
	check(session.SetSystemPrompt(""))
	equal(t, must(session.Messages()), edited[1:2])
	equal(t, must(must(rt.ReadSnapshot(t.Context(), &saved)).Messages()), edited)
}

func TestAToolsArgumentIsRead(t *testing.T) {
	template := inlay.WithChatTemplate(string(must(os.ReadFile(dataPath("templates/bare.jinja")))))
	model := must(newRuntime(t).LoadModel(t.Context(), llamaPath, template))
	session := must(model.NewSession(inlay.WithTools([]inlay.Tool{{Name: "walk", Parameters: `{"type": "object",
		"properties": {"to": {"const": {"x": 3}}, "say": {"const": ""}}, "required": ["to", "say"]}`}})))
	answer := must(session.StartSay(t.Context(), "user", "Go.", inlay.WithToolChoice("walk")))
	call := inlay.ToolCall{Name: "walk", Arguments: json.RawMessage(`{"to":{"x":3},"say":""}`)}
	equal(t, must(answer.Wait()).ToolCalls, []inlay.ToolCall{call})

	for name, want := range map[string][]any{"/to/x": {"3", true}, "say": {"", true}, "run": {"", false}} {
		value, found, err := answer.ToolArgument(0, name)
		check(err)
		equal(t, []any{value, found}, want)
	}
	for call, words := range map[int]string{1: "no call 1", -1: "negative"} {
		_, _, err := answer.ToolArgument(call, "to")
		refused(t, err, words)
	}
}
