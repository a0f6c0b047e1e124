package inlay

// #include <inlay.h>
import "C"

import (
	"cmp"
	"encoding/json"
)

// ToolArgument returns one argument of [Reply.ToolCalls][call], once the job has ended: a string as its own text, and
// any other value as JSON. The name may also be a JSON Pointer such as "/target/x".
func (g *Generation) ToolArgument(call int, name string) (value string, found bool, err error) {
	return g.state.toolArgument(call, name)
}

func (j *jobState) toolArgument(call int, name string) (string, bool, error) {
	key, err := cName("name", name)
	if err := cmp.Or(err, notNegative("call", int64(call))); err != nil {
		return "", false, err
	}
	var found C.int32_t
	value, err := asString(fill[byte](&j.object, 256, func(b buffer[C.char]) {
		C.il_job_tool_argument(j.id, C.size_t(call), key, b.out, b.cap, b.len, &found, b.e)
	}))
	return value, found != 0, err
}

func (j *jobState) toolCalls() (calls []ToolCall, err error) {
	var count C.size_t
	if err := j.call(func(e *C.il_error) { C.il_job_tool_call_count(j.id, &count, e) }); err != nil {
		return nil, err
	}
	for call := range int(count) {
		name, nameErr := asString(fill[byte](&j.object, 64, func(b buffer[C.char]) {
			C.il_job_tool_name(j.id, C.size_t(call), b.out, b.cap, b.len, b.e)
		}))
		arguments, _, argumentsErr := j.toolArgument(call, "")
		if err := cmp.Or(nameErr, argumentsErr); err != nil {
			return nil, err
		}
		calls = append(calls, ToolCall{Name: name, Arguments: json.RawMessage(arguments)})
	}
	return calls, nil
}
