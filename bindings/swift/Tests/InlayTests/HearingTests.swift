import Inlay
import Testing

@Suite(.timeLimit(.minutes(1))) struct HearingTests {
    // The case `plain` of whisper/gold.json.
    let words = "xfff..xppxpppppjjxppyyj"
    let options = TranscribeOptions(language: "en")
    let sound = (0..<16000).map { (index: Int) -> Float in
        let saw: Int = index * index / 997 % 200 - 100
        let loudness: Int = (index / 3000 + 1) % 3
        return Float(saw * loudness) / 256
    }

    @Test func aTranscriptionHasTheGoldWords() async throws {
        let model = try load("whisper")
        let heard = try await model.transcribe(sound, sampleRate: 16000, options: options)
        #expect(heard.text == words && heard.language == "en")
        #expect(heard.finishReason == .eos && heard.segments.count == 1)

        let pieces = try await model.startTranscribing(sound, sampleRate: 16000, options: options).words.collected()
        #expect(pieces.joined() == words)
        await expectFailure(.invalidArgument, "no samples") { try await model.transcribe([], sampleRate: 16000) }
    }

    @Test func pushedAudioGivesTimes() async throws {
        let job = try load("silero").startListening(sampleRate: 16000, options: ListenOptions(pauseMs: 0))
        try job.push(sound)
        try job.endAudio()
        _ = try await job.value
        // The first of silero/gold.json.
        let first: [Float] = [0.0, 0.384]
        #expect(Array(try job.readTimes().prefix(2)) == first)
    }
}
