package inlay

// #include <inlay.h>
import "C"

import "context"

// Say adds one message of plain text to the transcript, and answers it. The role is usually "user". A "system"
// message sets the persona, or later tells it what has happened: pass WithReply(false). If the context cuts the answer
// short, the session keeps the message, and the reply so far comes with the error.
func (s *Session) Say(ctx context.Context, role, text string, options ...GenerateOption) (*Reply, error) {
	return s.say(role, text, options).run(ctx)
}

// StartSay starts [Session.Say] as a job that streams its answer.
func (s *Session) StartSay(ctx context.Context, role, text string, options ...GenerateOption) (*Generation, error) {
	return asGeneration(s.say(role, text, options).start(ctx))
}

func (s *Session) say(role, text string, options []GenerateOption) work[*Reply] {
	name, err := cName("role", role)
	return s.generation(err, options, func(o C.il_options, job *C.il_job, e *C.il_error) {
		C.il_say(s.handle.id, name, chars(text), C.size_t(len(text)), o, job, e)
	})
}

// Chat replaces the transcript with these messages, and answers as [Session.Say] does. Only the tokens after those
// that the session already holds are run.
func (s *Session) Chat(ctx context.Context, messages []Message, options ...GenerateOption) (*Reply, error) {
	return s.chat(messages, options).run(ctx)
}

// StartChat starts [Session.Chat] as a job that streams its answer.
func (s *Session) StartChat(ctx context.Context, messages []Message, options ...GenerateOption) (*Generation, error) {
	return asGeneration(s.chat(messages, options).start(ctx))
}

func (s *Session) chat(messages []Message, options []GenerateOption) work[*Reply] {
	text, err := marshalMessages(messages)
	return s.generation(err, options, func(o C.il_options, job *C.il_job, e *C.il_error) {
		C.il_chat(s.handle.id, chars(text), C.size_t(len(text)), o, job, e)
	})
}

// Generate continues from the session's tokens, without a template. If the context cuts it short, the reply so far
// comes with the error, and [WithResume] takes it up again.
func (s *Session) Generate(ctx context.Context, options ...GenerateOption) (*Reply, error) {
	return s.generate(options).run(ctx)
}

// StartGenerate starts [Session.Generate] as a job that streams its text.
func (s *Session) StartGenerate(ctx context.Context, options ...GenerateOption) (*Generation, error) {
	return asGeneration(s.generate(options).start(ctx))
}

func (s *Session) generate(options []GenerateOption) work[*Reply] {
	return s.generation(nil, options, func(o C.il_options, job *C.il_job, e *C.il_error) {
		C.il_generate(s.handle.id, o, job, e)
	})
}

func (s *Session) generation(
	err error, options []GenerateOption, begin func(C.il_options, *C.il_job, *C.il_error),
) work[*Reply] {
	return work[*Reply]{
		err: err, runtime: s.runtime, uses: s, settings: gather(options), begin: begin, collect: (*jobState).reply,
	}
}
