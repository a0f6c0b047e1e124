import Inlay
import Testing

@Suite(.timeLimit(.minutes(1))) struct SpeculationTests {
    let gold: Gold
    let model: Model

    init() throws {
        (gold, model) = try (Gold.read(), load())
    }

    @Test func aDraftModelGivesTheGreedyTokens() async throws {
        var options = greedy(gold.continuation.count)
        options.draftModel = model
        options.draftAdaptive = false
        let reply = try await prompted(model).generate(options: options).value
        #expect(reply.tokens == gold.continuation)
        #expect(reply.acceptedTokens > 0 && reply.acceptedTokens < reply.draftedTokens)
    }

    @Test func verifyingStopsAtAWrongGuess() async throws {
        let session = try prompted(model)
        let right = gold.continuation
        let options = VerifyOptions(temperature: 0)
        let chain = try await session.verify([right[0], right[1], right[2] + 1, right[3]], options: options)
        #expect(chain.last == 1 && chain.next == right[2])
        let tree = try await session.verify([right[2], right[3] + 1, right[3]], parents: [-1, 0, 0], options: options)
        #expect(tree.last == 2 && tree.next == right[4])

        await expectFailure(.invalidArgument, "1 parents") { try await session.verify([5, 6], parents: [-1]) }
        await expectFailure(.invalidArgument, "0 parents") { try session.startVerifying([5, 6], parents: []) }
        await expectFailure(.invalidArgument, "at least one") { try await session.verify([]) }
        #expect(try session.tokens == gold.promptIds + right[..<4])
    }
}
