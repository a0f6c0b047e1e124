internal import CInlay

/// The value of a job that listens, once it has heard its last audio.
public struct Listened: Sendable {}

extension Job where Value == Listened {
    /// Copies more samples from -1 to 1. It fails with ``Status/busy`` if more than 30 s would wait to be heard.
    public func push(_ samples: [Float]) throws {
        try check { il_job_push_audio(core.handle, samples, samples.count, 0, $0) }
    }

    /// Says that no more audio will come. The job ends once it has heard what it has.
    public func endAudio() throws {
        try check { il_job_push_audio(core.handle, nil, 0, 1, $0) }
    }

    /// Takes the unread times, in seconds from the first sample. Over the whole job they say when speech started, when
    /// it stopped, when it started again, and so on. It never blocks.
    public func readTimes() throws -> [Float] {
        try core.handle.readFloats()
    }

    /// Takes the unread lines: one for each utterance under ``ListenOptions/transcriber``, which is empty if that had
    /// no words. It never blocks.
    public func readLines() throws -> String {
        String(characters: try drain { il_job_read_text(core.handle, $0, $1, $2, $3) })
    }

    /// What ``readTimes()`` gives, as it comes.
    public var times: JobStream<[Float]> {
        JobStream<[Float]>(core) { _ in
            let piece = try self.readTimes()
            return piece.isEmpty ? nil : piece
        }
    }

    /// What ``readLines()`` gives, as it comes.
    public var lines: JobStream<String> {
        JobStream<String>(core) { _ in
            let piece = try self.readLines()
            return piece.isEmpty ? nil : piece
        }
    }
}

extension Model {
    /// For a voice detector: starts to hear the audio that will be pushed to the job.
    public func startListening(sampleRate: Int, options: ListenOptions = .init()) throws -> Job<Listened> {
        try Job(runtime, options) {
            il_listen(handle, UInt32(clamping: sampleRate), $0, $1, $2)
        } finish: { _ in
            Listened()
        }
    }
}
