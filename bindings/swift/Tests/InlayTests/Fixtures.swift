import Foundation
import Inlay
import Testing

/// A path in the repository's `tests/data`.
func fixture(_ name: String) -> String {
    let beside = URL(fileURLWithPath: #filePath).appendingPathComponent("../../../../../tests/data").standardized.path
    return "\(ProcessInfo.processInfo.environment["INLAY_TEST_DATA"] ?? beside)/\(name)"
}

func contents(of name: String) throws -> Data {
    try Data(contentsOf: URL(fileURLWithPath: fixture(name)))
}

func floats(in name: String) throws -> [Float] {
    try contents(of: name).withUnsafeBytes { Array($0.bindMemory(to: Float.self)) }
}

func decoded<Value: Decodable>(_ name: String) throws -> Value {
    let decoder = JSONDecoder()
    decoder.keyDecodingStrategy = .convertFromSnakeCase
    return try decoder.decode(Value.self, from: contents(of: name))
}

/// What transformers gives for tiny-llama.
struct Gold: Decodable {
    struct Layer: Decodable {
        let norm: Float
    }

    let promptIds, continuation: [Token]
    let lastHidden: [Float]
    let layerHidden: [Layer]

    static func read() throws -> Self { try decoded("tiny-llama/gold.json") }
    static func logits() throws -> [Float] { try floats(in: "tiny-llama/last_logits.bin") }
}

/// With manual drive, a job stays where a test leaves it.
func cpu(_ drive: Drive = .background) throws -> Runtime {
    try Runtime(options: .init(backend: .cpu, drive: drive, threads: 1))
}

func load(_ name: String = "tiny-llama", drive: Drive = .background) throws -> Model {
    try cpu(drive).startLoadingModel(atPath: fixture(name), options: .init(precision: .exact)).wait()
}

/// A session that has run the gold prompt.
func prompted(_ model: Model) throws -> Session {
    let session = try model.makeSession()
    try session.startDecoding(Gold.read().promptIds).wait()
    return session
}

func greedy(_ maxTokens: Int) -> GenerateOptions {
    .init(ignoreEos: true, maxTokens: maxTokens, temperature: 0)
}

/// Suspends until something that another thread is sure to do has been done.
func until(_ condition: () -> Bool) async throws {
    while !condition() { try await Task.sleep(for: .milliseconds(1)) }
}

func expectClose(_ actual: [Float], _ expected: [Float], sourceLocation: SourceLocation = #_sourceLocation) {
    #expect(actual.count == expected.count, sourceLocation: sourceLocation)
    #expect(zip(actual, expected).allSatisfy { abs($0 - $1) < 1e-3 }, sourceLocation: sourceLocation)
}

@discardableResult
func expectFailure<Value>(
    _ status: Status, _ words: String, sourceLocation: SourceLocation = #_sourceLocation,
    of body: () async throws -> Value
) async -> InlayError? {
    do {
        _ = try await body()
        Issue.record("it succeeded", sourceLocation: sourceLocation)
        return nil
    } catch {
        let failure = error as? InlayError
        #expect(failure?.status == status, "\(error)", sourceLocation: sourceLocation)
        #expect(failure?.message.contains(words) == true, "\(error)", sourceLocation: sourceLocation)
        return failure
    }
}

extension AsyncSequence {
    func collected() async throws -> [Element] {
        try await reduce(into: []) { $0.append($1) }
    }
}
