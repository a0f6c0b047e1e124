// Streams a chat, takes a turn back with a saved snapshot, and compares sentences.
// Usage: sample CHAT_MODEL EMBEDDING_MODEL

import Foundation
import Inlay

func fail(_ message: String) -> Never {
    FileHandle.standardError.write(Data("\(message)\n".utf8))
    exit(EXIT_FAILURE)
}

/// Adds a turn to the chat, and prints the answer as it comes.
@discardableResult
func ask(_ session: Session, _ question: String, options: GenerateOptions) async throws -> Reply {
    print("> \(question)")
    let generation = try session.say(question, options: options)
    for try await text in generation {
        print(text, terminator: "")
        fflush(nil)
    }
    print()
    return try await generation.value
}

func chat(with model: Model) async throws {
    let session = try model.makeSession()
    try await ask(session, "What is the capital of France?", options: .init(maxTokens: 48, temperature: 0))

    // Cheap enough for every turn: a snapshot shares the session's memory.
    let snapshot = try session.snapshot()

    // A draw depends only on the seed and the position, so the same state gives the same answer.
    let followUp = "What should I see there?"
    let options = GenerateOptions(maxTokens: 48, seed: 7, temperature: 0.8)
    let first = try await ask(session, followUp, options: options)

    let file = FileManager.default.temporaryDirectory.appendingPathComponent("\(UUID()).snapshot")
    defer { try? FileManager.default.removeItem(at: file) }
    try await snapshot.save(toPath: file.path)
    try await session.restore(model.runtime.loadSnapshot(atPath: file.path))

    let second = try await ask(session, followUp, options: options)
    guard first.tokens == second.tokens else { fail("The answer changed after the restore.") }
    print("The same answer came again after the restore.")
}

func compareSentences(with model: Model) async throws {
    let sentences = ["The blacksmith sells swords.", "You can buy a blade at the forge.", "It will rain tomorrow."]
    // The dot product of vectors of length 1 is their cosine similarity.
    let vectors = try await model.embed(sentences, options: .init(normalize: true)).map(\.vector)
    for a in sentences.indices {
        for b in sentences.indices.dropFirst(a + 1) {
            let similarity = zip(vectors[a], vectors[b]).map(*).reduce(0, +)
            print("\(String(format: "%6.3f", similarity))  \(sentences[a]) | \(sentences[b])")
        }
    }
}

guard CommandLine.arguments.count == 3 else { fail("usage: sample CHAT_MODEL EMBEDDING_MODEL") }
do {
    let runtime = try Runtime()
    try await chat(with: runtime.loadModel(atPath: CommandLine.arguments[1]))
    try await compareSentences(with: runtime.loadModel(atPath: CommandLine.arguments[2]))
} catch {
    fail("\(error)")
}
