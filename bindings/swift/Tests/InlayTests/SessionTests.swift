import Foundation
import Inlay
import Testing

@Suite(.timeLimit(.minutes(1))) struct SessionTests {
    let gold: Gold
    let model: Model

    init() throws {
        (gold, model) = try (Gold.read(), load())
    }

    @Test func aDecodeMatchesTransformers() async throws {
        let session = try model.makeSession()
        try await session.decode(gold.promptIds, options: .init(trace: true))
        try expectClose(session.logits, Gold.logits())
        try expectClose(session.hiddenState, gold.lastHidden)
        let firstLayer = try session.trace.prefix(model.info.hiddenSize)
        expectClose([firstLayer.map { $0 * $0 }.reduce(0, +).squareRoot()], [gold.layerHidden[0].norm])
        #expect(try session.tokens == gold.promptIds)
        #expect(try session.sample(options: .init(temperature: 0)) == gold.continuation[0])
        #expect(try session.sample(options: .init(logitBias: #"{"5": 1000}"#)) == 5)
    }

    @Test func outputsChooseTheRows() async throws {
        let session = try model.makeSession()
        try await session.decode([4, 5, 6], options: .init(outputs: .all))
        #expect(try session.logits.count == 3 * model.info.vocabSize)
        try await session.decode([7], options: .init(outputs: .nothing))
        await expectFailure(.invalidArgument, "outputs") { try session.logits }
    }

    @Test func embeddingsStandInForTokens() async throws {
        let session = try model.makeSession()
        try await session.decode(embeddings: model.inputEmbeddings(of: gold.promptIds))
        try expectClose(session.logits, Gold.logits())
        await expectFailure(.invalidArgument, "whole rows") { try await session.decode(embeddings: [1, 2, 3]) }
        await expectFailure(.invalidArgument, "9999") { try await model.inputEmbeddings(of: [9999]) }
    }

    @Test func aForkRewindsAlone() async throws {
        let session = try prompted(model)
        try await session.decode([4, 5])
        let fork = try session.fork()
        try await fork.rewind(to: gold.promptIds.count, options: .init(priority: 1))
        try expectClose(fork.logits, Gold.logits())
        #expect(try session.tokens == gold.promptIds + [4, 5])
        await expectFailure(.invalidArgument, "-1") { try await fork.rewind(to: -1) }
        await expectFailure(.contextFull, "context") { try session.fork(options: .init(context: 8)) }
    }

    @Test(arguments: [SnapshotKind.full, .compact])
    func aSnapshotComesBackFromMemoryAFileAndBytes(kind: SnapshotKind) async throws {
        let snapshot = try prompted(model).snapshot(options: .init(kind: kind))
        let other = try load()
        try await expectGold(from: snapshot, on: model)
        try await expectGold(from: snapshot, on: other)

        let file = FileManager.default.temporaryDirectory.appendingPathComponent("\(UUID())")
        defer { try? FileManager.default.removeItem(at: file) }
        try await snapshot.save(toPath: file.path)
        try await expectGold(from: other.runtime.loadSnapshot(atPath: file.path), on: other)

        let data = try await snapshot.export()
        #expect(try data == Data(contentsOf: file) && data.count == snapshot.byteCount)
        try await expectGold(from: other.runtime.makeSnapshot(from: data), on: other)
        for damaged in [data.dropFirst(), Data()] {
            await expectFailure(.badSnapshot, "snapshot") {
                try await other.makeSession().restore(other.runtime.makeSnapshot(from: damaged))
            }
        }
    }

    private func expectGold(from snapshot: Snapshot, on model: Model) async throws {
        let session = try model.makeSession()
        try await session.restore(snapshot)
        #expect(try session.tokens == gold.promptIds)
        try expectClose(session.logits, Gold.logits())
    }
}
