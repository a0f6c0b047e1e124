/// What a job makes, as it comes. It ends with the job, and throws the job's error after the last element.
///
/// The job keeps what has not been read, however slow the reader. Each piece of output is given once, to one reader.
public struct JobStream<Element: Sendable>: AsyncSequence, Sendable {
    private let core: JobCore
    /// Gives what follows the last element, if there is anything yet.
    private let read: @Sendable (_ last: Element?) throws -> Element?

    init(_ core: JobCore, read: @escaping @Sendable (_ last: Element?) throws -> Element?) {
        self.core = core
        self.read = read
    }

    /// Reads a ``JobStream``.
    public struct AsyncIterator: AsyncIteratorProtocol {
        private var stream: JobStream?
        private var last: Element?

        fileprivate init(_ stream: JobStream) {
            self.stream = stream
        }

        /// Suspends until there is an element or the job ends. Cancelling the task cancels the job.
        public mutating func next() async throws -> Element? {
            // An iterator gives nothing more after its end or an error.
            guard let stream = stream.take() else { return nil }
            last = try await stream.element(after: last)
            if last != nil { self.stream = stream }
            return last
        }
    }

    /// Makes an iterator, which keeps the job alive.
    public func makeAsyncIterator() -> AsyncIterator { AsyncIterator(self) }

    private func element(after last: Element?) async throws -> Element? {
        try await core.first { () -> Element?? in
            // Asked before the read, because the last output arrives with the end.
            let hasEnded = Result { try core.hasEnded() }
            if let element = try read(last) { return element }
            return try hasEnded.get() ? .some(nil) : nil
        }
    }
}
