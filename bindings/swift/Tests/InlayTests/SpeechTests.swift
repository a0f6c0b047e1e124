import Inlay
import Testing

@Suite(.timeLimit(.minutes(1))) struct SpeechTests {
    // The case `plain` of speech/gold.json.
    let text = "The ferry that links"
    let options = SpeakOptions(maxFrames: 10, temperature: 0)
    let gold: [Float]

    init() throws {
        gold = try floats(in: "speech/plain.waveform.bin")
    }

    @Test func speechHasTheGoldSamples() async throws {
        let model = try load("speech")
        #expect(model.info.sampleRate == 24000)
        expectClose(try await model.speak(text, options: options), gold)

        let job = try model.startSpeaking(text, options: options)
        let pieces = try await job.samples.collected()
        expectClose(Array(pieces.joined()), gold)
        let codes = try job.readCodes()
        let firstCodes: [Token] = [3, 46, 20, 7]
        #expect(codes.count == 160)
        #expect(Array(codes.prefix(4)) == firstCodes)
        let summary = try await job.value
        #expect(summary.finishReason == .length && summary.seed == nil)
        #expect(summary.frames == 10 && summary.promptTokens == 24)
    }

    @Test func aModelThatDoesNotSpeakRefuses() async throws {
        let model = try load()
        #expect(model.info.sampleRate == 0)
        await expectFailure(.unsupported, "doesn't speak") { try await model.speak(text) }
    }

    @Test func cancelledSpeechKeepsItsSamples() async throws {
        let model = try load("speech", drive: .manual)
        let job = try model.startSpeaking(text, options: options)
        while try job.readCodes().isEmpty {
            try model.runtime.step(for: .microseconds(20))
        }
        job.cancel()
        let summary = try await job.value
        #expect(summary.finishReason == .cancelled && summary.frames > 0)
        expectClose(try job.readSamples(), Array(gold.prefix(summary.frames * 1920)))
    }
}
