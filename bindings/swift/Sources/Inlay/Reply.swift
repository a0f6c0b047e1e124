internal import CInlay

/// All that a generation made, and how it went.
public struct Reply: Sendable {
    /// A token, and how likely the model held it.
    public struct Candidate: Hashable, Sendable {
        /// The token.
        public let token: Token
        /// Its text.
        public let text: String
        /// Its log-probability, before any option of sampling.
        public let logprob: Float
    }

    /// One place of the reply, under ``GenerateOptions/logprobs``.
    public struct Position: Hashable, Sendable {
        /// The token that was picked.
        public let picked: Candidate
        /// The likeliest tokens, in order.
        public let top: [Candidate]
    }

    /// One of ``GenerateOptions/choices``, with its score.
    public struct Choice: Hashable, Sendable {
        /// The text that was scored.
        public let text: String
        /// Its tokens.
        public let tokens: [Token]
        /// The sum of their log-probabilities.
        public let logprob: Float
    }

    /// The answer, without reasoning, tool calls or the stop string.
    public let text: String
    /// What a thinking model wrote before the answer.
    public let reasoning: String
    /// The tools that the model called.
    public let toolCalls: [ToolCall]
    /// Every token that was sampled, those of EOS and stop strings too.
    public let tokens: [Token]
    /// An entry for each token, if ``GenerateOptions/logprobs`` was set.
    public let logprobs: [Position]
    /// The scores, if ``GenerateOptions/choices`` was set. Nothing is generated then.
    public let choices: [Choice]
    /// Why it ended.
    public let finishReason: FinishReason
    /// The tokens that it generated from.
    public let promptTokens: Int
    /// Those of them that the session had already run.
    public let reusedTokens: Int
    /// The guesses that ``GenerateOptions/speculate`` had it verify.
    public let draftedTokens: Int
    /// Those of them that were right, and are among ``tokens``.
    public let acceptedTokens: Int
    /// The messages that ``Overflow/dropTurns`` took out of the model's sight.
    public let droppedMessages: Int
    /// The seed that gives the same reply again, or `nil` if nothing was drawn.
    public let seed: Int?
    /// From its start until the prompt had been run.
    public let promptTime: Duration
    /// From then until its end.
    public let generationTime: Duration
}

extension Reply {
    private struct Coded: Decodable {
        let text, reasoning: String?
        let tokens: [Token]?
        let logprobs: [Scored]?
        let choices: [Scored]?
        let promptTokens, reusedTokens, droppedMessages: Int
        let seed: Int?

        enum CodingKeys: String, CodingKey {
            case text, reasoning, tokens, logprobs, choices, seed
            case promptTokens = "prompt_tokens"
            case reusedTokens = "reused_tokens"
            case droppedMessages = "dropped_messages"
        }
    }

    /// An entry of `logprobs`, of its `top`, or of `choices`.
    private struct Scored: Decodable {
        let token: Token?
        let tokens: [Token]?
        let text: String
        /// JSON has no infinities, so a probability of 0 comes as null.
        let logprob: Float?
        let top: [Scored]?

        var candidate: Candidate { Candidate(token: token ?? -1, text: text, logprob: logprob ?? -.infinity) }
        var position: Position { Position(picked: candidate, top: top?.map(\.candidate) ?? []) }
        var choice: Choice { Choice(text: text, tokens: tokens ?? [], logprob: candidate.logprob) }
    }

    init(of job: il_job) throws {
        let summary = try job.summary
        let result = try job.result.decode(as: Coded.self)
        text = result.text ?? ""
        reasoning = result.reasoning ?? ""
        toolCalls = try job.toolCalls
        tokens = result.tokens ?? []
        logprobs = result.logprobs?.map(\.position) ?? []
        choices = result.choices?.map(\.choice) ?? []
        finishReason = FinishReason(rawValue: summary.finish_reason)
        promptTokens = result.promptTokens
        reusedTokens = result.reusedTokens
        draftedTokens = Int(summary.drafted_tokens)
        acceptedTokens = Int(summary.accepted_tokens)
        droppedMessages = result.droppedMessages
        seed = result.seed
        promptTime = .milliseconds(Double(summary.prompt_ms))
        generationTime = .milliseconds(Double(summary.generation_ms))
    }
}

/// Why a generation ended. Later versions may add more.
public struct FinishReason: RawRepresentable, Hashable, Sendable {
    /// The value of the C constant.
    public let rawValue: Int32

    /// Takes any value, for a library that is newer than this package.
    public init(rawValue: Int32) { self.rawValue = rawValue }

    /// The model ended it. Only then is a constrained answer whole.
    public static let eos = Self(rawValue: IL_FINISH_EOS)
    /// One of ``GenerateOptions/stop`` came up.
    public static let stop = Self(rawValue: IL_FINISH_STOP)
    /// It reached ``GenerateOptions/maxTokens``, or no reply was asked for.
    public static let length = Self(rawValue: IL_FINISH_LENGTH)
    /// The session is full.
    public static let contextFull = Self(rawValue: IL_FINISH_CONTEXT_FULL)
    /// It was cancelled.
    public static let cancelled = Self(rawValue: IL_FINISH_CANCELLED)
    /// It was stuck in a loop, and ``GenerateOptions/stopOnRepetition`` ended it.
    public static let repetition = Self(rawValue: IL_FINISH_REPETITION)
}
