package inlay

// #include <inlay.h>
import "C"

// Session is a sequence of tokens, with its cache and its chat transcript. It runs one job at a time. The calls that
// only read it work during a job too, and see the last token that was committed.
type Session struct {
	handle object[C.il_session]
	origin
}

// origin is what a session needs of its model, which may be closed before it.
type origin struct {
	runtime               *Runtime
	vocabSize, hiddenSize int
}

// NewSession starts an empty session. It takes memory only as it fills.
func (m *Model) NewSession(options ...SessionOption) (*Session, error) {
	var id C.il_session
	err := m.handle.callWith(gather(options), func(o C.il_options, e *C.il_error) {
		C.il_session_create(m.handle.id, o, &id, e)
	})
	return origin{m.runtime, m.info.VocabSize, m.info.HiddenSize}.session(id, err)
}

// Fork makes a new session with the same state. The two share their cache's pages, and neither affects the other.
// Options default to this session's.
func (s *Session) Fork(options ...SessionOption) (*Session, error) {
	var id C.il_session
	err := s.handle.callWith(gather(options), func(o C.il_options, e *C.il_error) {
		C.il_session_fork(s.handle.id, o, &id, e)
	})
	return s.origin.session(id, err)
}

func (o origin) session(id C.il_session, err error) (*Session, error) {
	if err != nil {
		return nil, err
	}
	s := &Session{origin: o}
	s.handle.own(id, func(id C.il_session, e *C.il_error) { C.il_session_release(id, e) })
	return s, nil
}

// Tokens returns every token that the session holds, with -1 for a row that was given as an embedding.
func (s *Session) Tokens() ([]Token, error) {
	return fill[Token](&s.handle, 256, func(b buffer[C.il_token]) {
		C.il_session_tokens(s.handle.id, b.out, b.cap, b.len, b.e)
	})
}

// Logits returns one row for the last position, or one for each position of a decode with [OutputsAll].
func (s *Session) Logits() ([][]float32, error) {
	return s.matrix(s.vocabSize, func(b buffer[C.float]) { C.il_logits(s.handle.id, b.out, b.cap, b.len, b.e) })
}

// Hidden returns the hidden state after the final norm, for each row that [Session.Logits] has.
func (s *Session) Hidden() ([][]float32, error) {
	return s.matrix(s.hiddenSize, func(b buffer[C.float]) { C.il_hidden(s.handle.id, b.out, b.cap, b.len, b.e) })
}

// Trace returns each layer's output at the last position, after a decode [WithTrace].
func (s *Session) Trace() ([][]float32, error) {
	return s.matrix(s.hiddenSize, func(b buffer[C.float]) { C.il_trace(s.handle.id, b.out, b.cap, b.len, b.e) })
}

func (s *Session) matrix(width int, function func(buffer[C.float])) ([][]float32, error) {
	values, err := fill[float32](&s.handle, width, function)
	return rows(values, width), err
}

// Sample picks a token from the last logits. It is not appended: pass it to [Session.Decode] for that.
func (s *Session) Sample(options ...SampleOption) (Token, error) {
	var token C.il_token
	err := s.handle.callWith(gather(options), func(o C.il_options, e *C.il_error) {
		C.il_sample(s.handle.id, o, &token, e)
	})
	return Token(token), err
}

// Close releases the session. A job that it is running goes on.
func (s *Session) Close() error { return s.handle.close() }
