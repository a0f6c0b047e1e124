package inlay

// #include <inlay.h>
import "C"

// Token is an index into a model's vocabulary.
type Token int32

// Tokenize turns text into tokens.
func (m *Model) Tokenize(text string, options ...TokenizeOption) ([]Token, error) {
	return fillWith[Token](&m.handle, gather(options), len(text)/2+8, func(o C.il_options, b buffer[C.il_token]) {
		C.il_tokenize(m.handle.id, chars(text), C.size_t(len(text)), o, b.out, b.cap, b.len, b.e)
	})
}

// Detokenize turns tokens into text, control tokens too unless [WithSkipSpecial] is set. Bytes that aren't UTF-8
// become U+FFFD.
func (m *Model) Detokenize(tokens []Token, options ...DetokenizeOption) (string, error) {
	return asString(fillWith[byte](&m.handle, gather(options), 8*len(tokens), func(o C.il_options, b buffer[C.char]) {
		C.il_detokenize(m.handle.id, first[C.il_token](tokens), C.size_t(len(tokens)), o, b.out, b.cap, b.len, b.e)
	}))
}

// TokenizeChat returns the tokens that [Session.Chat] would run for the same messages and options.
func (m *Model) TokenizeChat(messages []Message, options ...GenerateOption) ([]Token, error) {
	text, err := marshalMessages(messages)
	if err != nil {
		return nil, err
	}
	return fillWith[Token](&m.handle, gather(options), len(text), func(o C.il_options, b buffer[C.il_token]) {
		C.il_chat_tokenize(m.handle.id, chars(text), C.size_t(len(text)), o, b.out, b.cap, b.len, b.e)
	})
}

// RenderChat returns the text that [Session.Chat] would tokenise. It is for reading: it doesn't show which control
// tokens are a message's mere text.
func (m *Model) RenderChat(messages []Message, options ...GenerateOption) (string, error) {
	text, err := marshalMessages(messages)
	if err != nil {
		return "", err
	}
	return asString(fillWith[byte](&m.handle, gather(options), 2*len(text), func(o C.il_options, b buffer[C.char]) {
		C.il_chat_render(m.handle.id, chars(text), C.size_t(len(text)), o, b.out, b.cap, b.len, b.e)
	}))
}

// TokenEmbeddings returns the rows that [Session.DecodeEmbeds] takes in place of these tokens. It is a blocking call
// that can't be cancelled.
func (m *Model) TokenEmbeddings(tokens []Token, options ...JobOption) ([][]float32, error) {
	count, size := C.size_t(len(tokens)), len(tokens)*m.info.HiddenSize
	values, err := fillWith[float32](&m.handle, gather(options), size, func(o C.il_options, b buffer[C.float]) {
		C.il_token_embeddings(m.handle.id, first[C.il_token](tokens), count, o, b.out, b.cap, b.len, b.e)
	})
	return rows(values, m.info.HiddenSize), err
}
