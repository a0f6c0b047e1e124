// Package inlay runs language models inside your program: chat, constrained generation, embeddings, reranking,
// classifying, speech and hearing, on the CPU or a GPU.
//
// A [Runtime] owns the threads and the device, and loads a [Model]. A [Session] of that model holds one conversation,
// and a [Snapshot] holds a session's state at one moment. All of them are safe for concurrent use, but a session runs
// one job at a time, and a second gets [ErrBusy].
//
// # Blocking calls and jobs
//
// Work that can take long has two forms, such as [Session.Say] and [Session.StartSay]. The context of either cancels
// the work, and the error then matches both the context's error and [ErrCancelled].
//
// The first form blocks its thread, and may do the work on it, with that of other jobs. So it makes headway under
// [DriveManual] too, outside any frame's budget.
//
// The Start form returns a [Job]. Waiting for a job, or ranging over its output, parks the goroutine and never does
// work. Under [DriveManual] it waits for another goroutine to call [Runtime.Step].
//
// # Lifetime
//
// Close each object when you are done with it, in any order. Closing a runtime closes all that was made from it.
// Closing twice is harmless, and any other use of a closed object gives [ErrInvalidHandle]. An object that becomes
// unreachable is closed for you, but the collector can't see its memory, so that may be late.
//
// # Options
//
// Each call takes the With functions that apply to it, and the compiler refuses the others. An option that is left
// out has its default, which is often the model's own. Of two for one key, the later counts.
package inlay
