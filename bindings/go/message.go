package inlay

import (
	"encoding/json"
	"maps"
)

// Message is one turn of a chat. Its JSON is the form that chat templates take.
type Message struct {
	Role      string // Such as "system", "user", "assistant" or "tool".
	Content   string
	Reasoning string     // What the assistant thought before it answered.
	ToolCalls []ToolCall // The calls that the assistant made.

	// Extra holds other keys for the template, such as "name". A "content" that is not plain text, such as a list of
	// parts or a tool's JSON, goes here too, and then stands in for Content. Decoded values are json.RawMessage.
	Extra map[string]any
}

// MarshalJSON implements [json.Marshaler].
func (m Message) MarshalJSON() ([]byte, error) {
	object := map[string]any{"role": m.Role, "content": m.Content}
	if m.Reasoning != "" {
		object["reasoning_content"] = m.Reasoning
	}
	if len(m.ToolCalls) > 0 {
		object["tool_calls"] = m.ToolCalls
	}
	maps.Copy(object, m.Extra)
	return json.Marshal(object)
}

// UnmarshalJSON implements [json.Unmarshaler]. What fits no field is kept in Extra.
func (m *Message) UnmarshalJSON(data []byte) error {
	var object map[string]json.RawMessage
	if err := json.Unmarshal(data, &object); err != nil {
		return err
	}
	*m = Message{}
	fields := map[string]any{
		"role": &m.Role, "content": &m.Content, "reasoning_content": &m.Reasoning, "tool_calls": &m.ToolCalls,
	}
	for key, value := range object {
		if field, ok := fields[key]; ok && json.Unmarshal(value, field) == nil {
			continue
		}
		if m.Extra == nil {
			m.Extra = map[string]any{}
		}
		m.Extra[key] = value
	}
	return nil
}

// Tool is a function that the model may call. Pass a slice of them to [WithTools], for a session or a turn.
type Tool struct {
	Name        string
	Description string
	// Parameters is a JSON Schema. Arguments are written in the order of its properties, which a string of JSON, a
	// json.RawMessage or a struct keeps, and a map sorts.
	Parameters any
}

// MarshalJSON implements [json.Marshaler].
func (t Tool) MarshalJSON() ([]byte, error) {
	definition := function{Name: t.Name, Description: t.Description}
	if t.Parameters != nil {
		var err error
		if definition.Parameters, err = toJSON(t.Parameters); err != nil {
			return nil, err
		}
	}
	return json.Marshal(functionEnvelope{Type: "function", Function: &definition})
}

// ToolCall is the model's call of a [Tool].
type ToolCall struct {
	ID        string // For templates that pair calls with results. The library makes none.
	Name      string
	Arguments json.RawMessage // An object that follows the tool's Parameters.
}

// MarshalJSON implements [json.Marshaler].
func (c ToolCall) MarshalJSON() ([]byte, error) {
	return json.Marshal(functionEnvelope{c.ID, "function", &function{Name: c.Name, Arguments: c.Arguments}})
}

// UnmarshalJSON implements [json.Unmarshaler]. It also takes a bare name and arguments, as templates do.
func (c *ToolCall) UnmarshalJSON(data []byte) error {
	var call struct {
		functionEnvelope
		function
	}
	if err := json.Unmarshal(data, &call); err != nil {
		return err
	}
	if call.Function != nil {
		call.function = *call.Function
	}
	*c = ToolCall{ID: call.ID, Name: call.Name, Arguments: call.Arguments}
	return nil
}

// functionEnvelope is the JSON of a tool, and of a call.
type functionEnvelope struct {
	ID       string    `json:"id,omitempty"`
	Type     string    `json:"type"`
	Function *function `json:"function"`
}

type function struct {
	Name        string          `json:"name"`
	Description string          `json:"description,omitempty"`
	Parameters  json.RawMessage `json:"parameters,omitempty"`
	Arguments   json.RawMessage `json:"arguments,omitempty"`
}

// toJSON takes a string or bytes as JSON already, since no document of this API is a bare string.
func toJSON(value any) (json.RawMessage, error) {
	switch text := value.(type) {
	case string:
		return json.RawMessage(text), nil
	case []byte:
		return append(json.RawMessage{}, text...), nil
	}
	return json.Marshal(value)
}

func marshalMessages(messages []Message) (string, error) {
	if len(messages) == 0 {
		return "[]", nil
	}
	text, err := json.Marshal(messages)
	if err != nil {
		return "", wrapError(ErrInvalidArgument, "the messages have no JSON", err)
	}
	return string(text), nil
}

func unmarshal(what string, text []byte, value any) error {
	if err := json.Unmarshal(text, value); err != nil {
		return wrapError(ErrInternal, what+" can't be read", err)
	}
	return nil
}
