package inlay

// #include <inlay.h>
import "C"

// Messages returns the chat transcript, with the messages that [OverflowDropTurns] took out of the model's sight.
func (s *Session) Messages() ([]Message, error) {
	return readMessages(&s.handle, func(b buffer[C.char]) {
		C.il_session_messages(s.handle.id, b.out, b.cap, b.len, b.e)
	})
}

// Messages returns the snapshot's chat transcript. It needs no model.
func (s *Snapshot) Messages() ([]Message, error) {
	return readMessages(&s.handle, func(b buffer[C.char]) {
		C.il_snapshot_messages(s.handle.id, b.out, b.cap, b.len, b.e)
	})
}

func readMessages[H any](o *object[H], function func(buffer[C.char])) ([]Message, error) {
	text, err := fill[byte](o, 4096, function)
	if err != nil {
		return nil, err
	}
	var messages []Message
	err = unmarshal("the transcript", text, &messages)
	return messages, err
}

// MessageCount returns how many messages the transcript has. A reply counts from its first token.
func (s *Session) MessageCount() (int, error) {
	var count C.size_t
	err := s.handle.call(func(e *C.il_error) { C.il_session_message_count(s.handle.id, &count, e) })
	return int(count), err
}

// Undo takes back the last messages. Like the other edits it runs nothing: the next job runs what has changed.
func (s *Session) Undo(count int) error {
	if err := notNegative("count", int64(count)); err != nil {
		return err
	}
	return s.handle.call(func(e *C.il_error) { C.il_session_undo(s.handle.id, C.size_t(count), e) })
}

// SetSystemPrompt replaces the system prompt, or gives the chat one. An empty text removes it.
func (s *Session) SetSystemPrompt(text string) error {
	return s.handle.call(func(e *C.il_error) {
		C.il_session_set_system_prompt(s.handle.id, chars(text), C.size_t(len(text)), e)
	})
}

// CutReply cuts the last reply to its first bytes, such as len(heard) of what a player heard before interrupting. Its
// calls go with the rest of the text. 0 removes the reply, if there is one.
func (s *Session) CutReply(bytes int) error {
	if err := notNegative("length", int64(bytes)); err != nil {
		return err
	}
	return s.handle.call(func(e *C.il_error) { C.il_session_cut_reply(s.handle.id, C.size_t(bytes), e) })
}
