// Generated from the Rust definitions by bindings/templates/Options.swift.jinja. Do not edit.

/// The values of an option. Later versions may add more.
public struct Aggregation: RawRepresentable, Hashable, Sendable {
    /// The name that the library knows it by.
    public let rawValue: String

    /// Takes any name, for a library that is newer than this package.
    public init(rawValue: String) { self.rawValue = rawValue }

    /// `first`
    public static let first = Self(rawValue: "first")
    /// `average`
    public static let average = Self(rawValue: "average")
    /// `max`
    public static let max = Self(rawValue: "max")
    /// `simple`
    public static let simple = Self(rawValue: "simple")
}

/// The values of an option. Later versions may add more.
public struct Backend: RawRepresentable, Hashable, Sendable {
    /// The name that the library knows it by.
    public let rawValue: String

    /// Takes any name, for a library that is newer than this package.
    public init(rawValue: String) { self.rawValue = rawValue }

    /// `auto`
    public static let auto = Self(rawValue: "auto")
    /// `cpu`
    public static let cpu = Self(rawValue: "cpu")
    /// `gpu`
    public static let gpu = Self(rawValue: "gpu")
}

/// The values of an option. Later versions may add more.
public struct CpuKernels: RawRepresentable, Hashable, Sendable {
    /// The name that the library knows it by.
    public let rawValue: String

    /// Takes any name, for a library that is newer than this package.
    public init(rawValue: String) { self.rawValue = rawValue }

    /// `auto`
    public static let auto = Self(rawValue: "auto")
    /// `reference`
    public static let reference = Self(rawValue: "reference")
    /// `portable`
    public static let portable = Self(rawValue: "portable")
    /// `avx2`
    public static let avx2 = Self(rawValue: "avx2")
    /// `avx_vnni`
    public static let avxVnni = Self(rawValue: "avx_vnni")
    /// `avx512`
    public static let avx512 = Self(rawValue: "avx512")
    /// `neon`
    public static let neon = Self(rawValue: "neon")
    /// `neon_dot`
    public static let neonDot = Self(rawValue: "neon_dot")
    /// `neon_i8mm`
    public static let neonI8mm = Self(rawValue: "neon_i8mm")
}

/// The values of an option. Later versions may add more.
public struct Drive: RawRepresentable, Hashable, Sendable {
    /// The name that the library knows it by.
    public let rawValue: String

    /// Takes any name, for a library that is newer than this package.
    public init(rawValue: String) { self.rawValue = rawValue }

    /// `background`
    public static let background = Self(rawValue: "background")
    /// `manual`
    public static let manual = Self(rawValue: "manual")
}

/// The values of an option. Later versions may add more.
public struct GpuKernels: RawRepresentable, Hashable, Sendable {
    /// The name that the library knows it by.
    public let rawValue: String

    /// Takes any name, for a library that is newer than this package.
    public init(rawValue: String) { self.rawValue = rawValue }

    /// `auto`
    public static let auto = Self(rawValue: "auto")
    /// `no_matrices`
    public static let noMatrices = Self(rawValue: "no_matrices")
    /// `portable`
    public static let portable = Self(rawValue: "portable")
}

/// The values of an option. Later versions may add more.
public struct Kv: RawRepresentable, Hashable, Sendable {
    /// The name that the library knows it by.
    public let rawValue: String

    /// Takes any name, for a library that is newer than this package.
    public init(rawValue: String) { self.rawValue = rawValue }

    /// `f16`
    public static let f16 = Self(rawValue: "f16")
    /// `f32`
    public static let f32 = Self(rawValue: "f32")
    /// `q8`
    public static let q8 = Self(rawValue: "q8")
    /// `q4`
    public static let q4 = Self(rawValue: "q4")
}

/// The values of an option. Later versions may add more.
public struct Outputs: RawRepresentable, Hashable, Sendable {
    /// The name that the library knows it by.
    public let rawValue: String

    /// Takes any name, for a library that is newer than this package.
    public init(rawValue: String) { self.rawValue = rawValue }

    /// `last`
    public static let last = Self(rawValue: "last")
    /// `all`
    public static let all = Self(rawValue: "all")
    /// `none`, under a name that can't be mistaken for `Optional.none`.
    public static let nothing = Self(rawValue: "none")
}

/// The values of an option. Later versions may add more.
public struct Overflow: RawRepresentable, Hashable, Sendable {
    /// The name that the library knows it by.
    public let rawValue: String

    /// Takes any name, for a library that is newer than this package.
    public init(rawValue: String) { self.rawValue = rawValue }

    /// `error`
    public static let error = Self(rawValue: "error")
    /// `drop_turns`
    public static let dropTurns = Self(rawValue: "drop_turns")
}

/// The values of an option. Later versions may add more.
public struct Pooling: RawRepresentable, Hashable, Sendable {
    /// The name that the library knows it by.
    public let rawValue: String

    /// Takes any name, for a library that is newer than this package.
    public init(rawValue: String) { self.rawValue = rawValue }

    /// `mean`
    public static let mean = Self(rawValue: "mean")
    /// `cls`
    public static let cls = Self(rawValue: "cls")
    /// `last`
    public static let last = Self(rawValue: "last")
}

/// The values of an option. Later versions may add more.
public struct Precision: RawRepresentable, Hashable, Sendable {
    /// The name that the library knows it by.
    public let rawValue: String

    /// Takes any name, for a library that is newer than this package.
    public init(rawValue: String) { self.rawValue = rawValue }

    /// `fast`
    public static let fast = Self(rawValue: "fast")
    /// `exact`
    public static let exact = Self(rawValue: "exact")
}

/// The values of an option. Later versions may add more.
public struct Scoring: RawRepresentable, Hashable, Sendable {
    /// The name that the library knows it by.
    public let rawValue: String

    /// Takes any name, for a library that is newer than this package.
    public init(rawValue: String) { self.rawValue = rawValue }

    /// `softmax`
    public static let softmax = Self(rawValue: "softmax")
    /// `sigmoid`
    public static let sigmoid = Self(rawValue: "sigmoid")
    /// `logits`
    public static let logits = Self(rawValue: "logits")
}

/// The values of an option. Later versions may add more.
public struct SnapshotKind: RawRepresentable, Hashable, Sendable {
    /// The name that the library knows it by.
    public let rawValue: String

    /// Takes any name, for a library that is newer than this package.
    public init(rawValue: String) { self.rawValue = rawValue }

    /// `full`
    public static let full = Self(rawValue: "full")
    /// `compact`
    public static let compact = Self(rawValue: "compact")
}

/// The values of an option. Later versions may add more.
public struct Speculate: RawRepresentable, Hashable, Sendable {
    /// The name that the library knows it by.
    public let rawValue: String

    /// Takes any name, for a library that is newer than this package.
    public init(rawValue: String) { self.rawValue = rawValue }

    /// `off`
    public static let off = Self(rawValue: "off")
    /// `lookup`
    public static let lookup = Self(rawValue: "lookup")
    /// `draft`
    public static let draft = Self(rawValue: "draft")
    /// `mtp`
    public static let mtp = Self(rawValue: "mtp")
    /// `auto`
    public static let auto = Self(rawValue: "auto")
}

/// The values of an option. Later versions may add more.
public struct ThreadPriority: RawRepresentable, Hashable, Sendable {
    /// The name that the library knows it by.
    public let rawValue: String

    /// Takes any name, for a library that is newer than this package.
    public init(rawValue: String) { self.rawValue = rawValue }

    /// `low`
    public static let low = Self(rawValue: "low")
    /// `normal`
    public static let normal = Self(rawValue: "normal")
    /// `high`
    public static let high = Self(rawValue: "high")
}

/// The values of an option. Later versions may add more.
public struct Weights: RawRepresentable, Hashable, Sendable {
    /// The name that the library knows it by.
    public let rawValue: String

    /// Takes any name, for a library that is newer than this package.
    public init(rawValue: String) { self.rawValue = rawValue }

    /// `stored`
    public static let stored = Self(rawValue: "stored")
    /// `f32`
    public static let f32 = Self(rawValue: "f32")
    /// `f16`
    public static let f16 = Self(rawValue: "f16")
    /// `bf16`
    public static let bf16 = Self(rawValue: "bf16")
    // swift-format-ignore: AlwaysUseLowerCamelCase
    /// `q8_0`
    public static let q8_0 = Self(rawValue: "q8_0")
    /// `q6_k`
    public static let q6K = Self(rawValue: "q6_k")
    /// `q5_k_m`
    public static let q5KM = Self(rawValue: "q5_k_m")
    /// `q4_k_m`
    public static let q4KM = Self(rawValue: "q4_k_m")
    // swift-format-ignore: AlwaysUseLowerCamelCase
    /// `q4_0`
    public static let q4_0 = Self(rawValue: "q4_0")
}

/// The values of an option. Later versions may add more.
public struct Workers: RawRepresentable, Hashable, Sendable {
    /// The name that the library knows it by.
    public let rawValue: String

    /// Takes any name, for a library that is newer than this package.
    public init(rawValue: String) { self.rawValue = rawValue }

    /// `own`
    public static let own = Self(rawValue: "own")
    /// `host`
    public static let host = Self(rawValue: "host")
}

/// Options of creating a runtime.
public struct RuntimeOptions: Options {
    /// The GPU, by its index in the list of adapters or by a part of its name. Default: the first in the list.
    public var adapter: String?
    /// Where models run. Default: auto, which is a fast enough GPU if the model fits there, else the CPU.
    public var backend: Backend?
    /// A folder that makes later starts quicker: it keeps weights as the CPU runs them, and a GPU's compiled kernels
    /// and speed. It is made if need be. Default: none.
    public var cacheDir: String?
    /// The most bytes of weights in cache_dir. Those that were used longest ago make way. Default: 16 GB.
    public var cacheLimit: Int?
    /// The tier of CPU kernels. Default: auto, the fastest that this CPU has.
    public var cpuKernels: CpuKernels?
    /// The logical CPUs that the runtime's own threads run on, such as "2-5,8". Default: the performance cores.
    public var cpus: String?
    /// What makes jobs advance. Default: background, or manual if the workers are the host's.
    public var drive: Drive?
    /// The GPU's features that kernels may use. Default: auto, all that work.
    public var gpuKernels: GpuKernels?
    /// How long one submission to the GPU should take, in microseconds. Default, and at most: 100 ms.
    public var gpuSliceUs: Int?
    /// The most bytes for weights, activations and caches. Idle sessions make way within it. Default: no limit.
    public var memoryLimit: Int?
    /// The priority of the runtime's own threads. Default: normal.
    public var threadPriority: ThreadPriority?
    /// CPU threads, counting a caller that helps. Default: the performance cores that the process may use.
    public var threads: Int?
    /// Whose threads do the work. Default: own.
    public var workers: Workers?
    /// Options by the library's own keys, for one that is newer than this package. They override the properties.
    public var byName: [String: OptionValue]

    /// The options are in alphabetical order. One that is left `nil` takes its default.
    public init(
        adapter: String? = nil,
        backend: Backend? = nil,
        cacheDir: String? = nil,
        cacheLimit: Int? = nil,
        cpuKernels: CpuKernels? = nil,
        cpus: String? = nil,
        drive: Drive? = nil,
        gpuKernels: GpuKernels? = nil,
        gpuSliceUs: Int? = nil,
        memoryLimit: Int? = nil,
        threadPriority: ThreadPriority? = nil,
        threads: Int? = nil,
        workers: Workers? = nil,
        byName: [String: OptionValue] = [:]
    ) {
        self.adapter = adapter
        self.backend = backend
        self.cacheDir = cacheDir
        self.cacheLimit = cacheLimit
        self.cpuKernels = cpuKernels
        self.cpus = cpus
        self.drive = drive
        self.gpuKernels = gpuKernels
        self.gpuSliceUs = gpuSliceUs
        self.memoryLimit = memoryLimit
        self.threadPriority = threadPriority
        self.threads = threads
        self.workers = workers
        self.byName = byName
    }

    var properties: [String: OptionValue] {
        var values: [String: OptionValue] = [:]
        values["adapter"] = adapter.map { .text($0) }
        values["backend"] = backend.map { .text($0.rawValue) }
        values["cache_dir"] = cacheDir.map { .text($0) }
        values["cache_limit"] = cacheLimit.map { .int($0) }
        values["cpu_kernels"] = cpuKernels.map { .text($0.rawValue) }
        values["cpus"] = cpus.map { .text($0) }
        values["drive"] = drive.map { .text($0.rawValue) }
        values["gpu_kernels"] = gpuKernels.map { .text($0.rawValue) }
        values["gpu_slice_us"] = gpuSliceUs.map { .int($0) }
        values["memory_limit"] = memoryLimit.map { .int($0) }
        values["thread_priority"] = threadPriority.map { .text($0.rawValue) }
        values["threads"] = threads.map { .int($0) }
        values["workers"] = workers.map { .text($0.rawValue) }
        return values
    }
}

/// Options of loading a model.
public struct ModelOptions: Options {
    /// The folder or GGUF file of a model that was made to draft tokens for this one. Default: none.
    public var assistant: String?
    /// The Jinja text of a chat template, which supplies or replaces the model's. Default: the model's own.
    public var chatTemplate: String?
    /// Puts canaries between the activation slots, and so runs the model on the CPU. Default: 0.
    public var guards: Bool?
    /// How the KV cache is held. Default: f16, or f32 when precision is exact.
    public var kv: Kv?
    /// Whether activations may be rounded for speed. Default: fast.
    public var precision: Precision?
    /// Loads the model's prediction head, if it has one, for speculate = auto or mtp. Default: 1.
    public var predictionHead: Bool?
    /// Jobs with a higher one go first. Default: 0.
    public var priority: Int?
    /// The Source whose files the path names. Default: the file system.
    public var source: Source?
    /// How weights are held in memory, converted while loading. Default: stored.
    public var weights: Weights?
    /// Options by the library's own keys, for one that is newer than this package. They override the properties.
    public var byName: [String: OptionValue]

    /// The options are in alphabetical order. One that is left `nil` takes its default.
    public init(
        assistant: String? = nil,
        chatTemplate: String? = nil,
        guards: Bool? = nil,
        kv: Kv? = nil,
        precision: Precision? = nil,
        predictionHead: Bool? = nil,
        priority: Int? = nil,
        source: Source? = nil,
        weights: Weights? = nil,
        byName: [String: OptionValue] = [:]
    ) {
        self.assistant = assistant
        self.chatTemplate = chatTemplate
        self.guards = guards
        self.kv = kv
        self.precision = precision
        self.predictionHead = predictionHead
        self.priority = priority
        self.source = source
        self.weights = weights
        self.byName = byName
    }

    var properties: [String: OptionValue] {
        var values: [String: OptionValue] = [:]
        values["assistant"] = assistant.map { .text($0) }
        values["chat_template"] = chatTemplate.map { .text($0) }
        values["guards"] = guards.map { .flag($0) }
        values["kv"] = kv.map { .text($0.rawValue) }
        values["precision"] = precision.map { .text($0.rawValue) }
        values["prediction_head"] = predictionHead.map { .flag($0) }
        values["priority"] = priority.map { .int($0) }
        values["source"] = source.map { .source($0) }
        values["weights"] = weights.map { .text($0.rawValue) }
        return values
    }
}

/// Options of planning a model's memory.
public struct PlanOptions: Options {
    /// The folder or GGUF file of a model that was made to draft tokens for this one. Default: none.
    public var assistant: String?
    /// The Jinja text of a chat template, which supplies or replaces the model's. Default: the model's own.
    public var chatTemplate: String?
    /// The tokens of the session to plan for. Default: the model's own limit.
    public var context: Int?
    /// Puts canaries between the activation slots, and so runs the model on the CPU. Default: 0.
    public var guards: Bool?
    /// How the KV cache is held. Default: f16, or f32 when precision is exact.
    public var kv: Kv?
    /// Whether activations may be rounded for speed. Default: fast.
    public var precision: Precision?
    /// Loads the model's prediction head, if it has one, for speculate = auto or mtp. Default: 1.
    public var predictionHead: Bool?
    /// Jobs with a higher one go first. Default: 0.
    public var priority: Int?
    /// The Source whose files the path names. Default: the file system.
    public var source: Source?
    /// The CPU threads to plan for. Default: the performance cores that the process may use.
    public var threads: Int?
    /// How weights are held in memory, converted while loading. Default: stored.
    public var weights: Weights?
    /// Options by the library's own keys, for one that is newer than this package. They override the properties.
    public var byName: [String: OptionValue]

    /// The options are in alphabetical order. One that is left `nil` takes its default.
    public init(
        assistant: String? = nil,
        chatTemplate: String? = nil,
        context: Int? = nil,
        guards: Bool? = nil,
        kv: Kv? = nil,
        precision: Precision? = nil,
        predictionHead: Bool? = nil,
        priority: Int? = nil,
        source: Source? = nil,
        threads: Int? = nil,
        weights: Weights? = nil,
        byName: [String: OptionValue] = [:]
    ) {
        self.assistant = assistant
        self.chatTemplate = chatTemplate
        self.context = context
        self.guards = guards
        self.kv = kv
        self.precision = precision
        self.predictionHead = predictionHead
        self.priority = priority
        self.source = source
        self.threads = threads
        self.weights = weights
        self.byName = byName
    }

    var properties: [String: OptionValue] {
        var values: [String: OptionValue] = [:]
        values["assistant"] = assistant.map { .text($0) }
        values["chat_template"] = chatTemplate.map { .text($0) }
        values["context"] = context.map { .int($0) }
        values["guards"] = guards.map { .flag($0) }
        values["kv"] = kv.map { .text($0.rawValue) }
        values["precision"] = precision.map { .text($0.rawValue) }
        values["prediction_head"] = predictionHead.map { .flag($0) }
        values["priority"] = priority.map { .int($0) }
        values["source"] = source.map { .source($0) }
        values["threads"] = threads.map { .int($0) }
        values["weights"] = weights.map { .text($0.rawValue) }
        return values
    }
}

/// Options of a job that has no others.
public struct JobOptions: Options {
    /// Jobs with a higher one go first. Default: 0.
    public var priority: Int?
    /// Options by the library's own keys, for one that is newer than this package. They override the properties.
    public var byName: [String: OptionValue]

    /// The options are in alphabetical order. One that is left `nil` takes its default.
    public init(
        priority: Int? = nil,
        byName: [String: OptionValue] = [:]
    ) {
        self.priority = priority
        self.byName = byName
    }

    var properties: [String: OptionValue] {
        var values: [String: OptionValue] = [:]
        values["priority"] = priority.map { .int($0) }
        return values
    }
}

/// Options of creating or forking a session.
public struct SessionOptions: Options {
    /// Texts that are never written: a token that would complete one is not picked.
    public var bannedTexts: [String]?
    /// The most tokens that the session holds; memory is taken as it fills. Default: the model's own limit.
    public var context: Int?
    /// In a chat, the date that the template sees, as 2025-03-31 or 2025-03-31T18:30. Default: the local time at which
    /// the chat began.
    public var date: String?
    /// Verifies only the guesses that pay, by measured hits and times; 0 goes up to the limits. Default: 1.
    public var draftAdaptive: Bool?
    /// The most guesses for one position. A recurrent model takes one. Default: 3.
    public var draftBranches: Int?
    /// The most guesses in a row. Default: 32 for lookup, 12 for draft, 4 for mtp.
    public var draftDepth: Int?
    /// The Model that guesses, for speculate = auto or draft.
    public var draftModel: Model?
    /// The most guesses in one step. Default: 32.
    public var draftNodes: Int?
    /// The most tokens that may repeat without DRY's penalty. Default: 2.
    public var dryAllowedLength: Int?
    /// DRY's penalty grows by this factor with each further token of the repeat. Default: 1.75.
    public var dryBase: Double?
    /// Turns on DRY: subtracted from the logit of a token that would extend a repeat of earlier tokens. 0.8 is usual.
    /// Default: 0.
    public var dryMultiplier: Double?
    /// Texts that a repeat can't reach across, for DRY. Default: a line break, a colon, a double quote and an asterisk.
    public var drySequenceBreakers: [String]?
    /// Subtracted from a token's logit for each time that this generation has made it. A call that picks tokens outside
    /// a generation counts the whole session. Default: 0.
    public var frequencyPenalty: Double?
    /// Goes on past the model's end-of-sequence tokens. Default: 0.
    public var ignoreEos: Bool?
    /// Numbers to add to logits, by token id, such as {"42": -100}.
    public var logitBias: JSON?
    /// Reports each token's log-probability, with this many of the likeliest tokens in its place. Default: none.
    public var logprobs: Int?
    /// The Lora that adapts the model for this session. Default: none.
    public var lora: Lora?
    /// The tokens after which reasoning is closed, so that the answer follows. Default: what leaves it a share.
    public var maxReasoningTokens: Int?
    /// The most tokens to generate. Default: no limit but the context.
    public var maxTokens: Int?
    /// Keeps the tokens that are at least this share as likely as the likeliest. Default: the model's, or 0.
    public var minP: Double?
    /// In a chat, what to do with messages that outgrow the context. Default: error.
    public var overflow: Overflow?
    /// The penalties and DRY count only this many of the last tokens; 0 counts all. Default: 0.
    public var penaltyWindow: Int?
    /// Shares the cache of a common system prompt and tools with the model's other sessions. Default: 1.
    public var prefixCache: Bool?
    /// Subtracted from a token's logit if this generation has made it, counted likewise. Default: 0.
    public var presencePenalty: Double?
    /// Jobs with a higher one go first. Default: 0.
    public var priority: Int?
    /// Divides a positive logit, and multiplies a negative one, if the session holds the token. A chat's system prompt
    /// and tools don't count. Default: the model's, or 1.
    public var repeatPenalty: Double?
    /// Makes sampling repeatable: a draw depends only on the seed and the position. Default: a random one.
    public var seed: Int?
    /// What guesses tokens, to give the same ones sooner. Default: auto.
    public var speculate: Speculate?
    /// Texts that end the generation and are left out of it.
    public var stop: [String]?
    /// Ends a generation that is stuck in a loop, with the reason repetition. Default: only if neither max_tokens nor
    /// ignore_eos is set, and not in text that a constraint holds.
    public var stopOnRepetition: Bool?
    /// Divides the logits; 0 always picks the likeliest token. Default: the model's, or 1. If the model doesn't ask for
    /// sampling, it is 0 unless top_k, top_p, min_p or seed is set. Text that is sampled with none of the first three,
    /// nor a temperature, from you or the model gets temperature 0.7, top_k 40 and min_p 0.1.
    public var temperature: Double?
    /// In a chat, a JSON object of further variables for the template, such as {"enable_thinking": false}.
    public var templateArgs: JSON?
    /// Whether the model calls a tool: auto, none, required, or the name of the one to call. Default: auto.
    public var toolChoice: String?
    /// In a chat, a JSON list of the functions that the model may call.
    public var tools: JSON?
    /// Keeps the k likeliest tokens; 0 keeps all. Default: the model's, or 0.
    public var topK: Int?
    /// Keeps the fewest likeliest tokens whose probabilities add up to this. Default: the model's, or 1.
    public var topP: Double?
    /// Sessions with the same name here share the cache of any common prefix, and so can tell what the others were
    /// told. Default: none.
    public var trustGroup: String?
    /// Options by the library's own keys, for one that is newer than this package. They override the properties.
    public var byName: [String: OptionValue]

    /// The options are in alphabetical order. One that is left `nil` takes its default.
    public init(
        bannedTexts: [String]? = nil,
        context: Int? = nil,
        date: String? = nil,
        draftAdaptive: Bool? = nil,
        draftBranches: Int? = nil,
        draftDepth: Int? = nil,
        draftModel: Model? = nil,
        draftNodes: Int? = nil,
        dryAllowedLength: Int? = nil,
        dryBase: Double? = nil,
        dryMultiplier: Double? = nil,
        drySequenceBreakers: [String]? = nil,
        frequencyPenalty: Double? = nil,
        ignoreEos: Bool? = nil,
        logitBias: JSON? = nil,
        logprobs: Int? = nil,
        lora: Lora? = nil,
        maxReasoningTokens: Int? = nil,
        maxTokens: Int? = nil,
        minP: Double? = nil,
        overflow: Overflow? = nil,
        penaltyWindow: Int? = nil,
        prefixCache: Bool? = nil,
        presencePenalty: Double? = nil,
        priority: Int? = nil,
        repeatPenalty: Double? = nil,
        seed: Int? = nil,
        speculate: Speculate? = nil,
        stop: [String]? = nil,
        stopOnRepetition: Bool? = nil,
        temperature: Double? = nil,
        templateArgs: JSON? = nil,
        toolChoice: String? = nil,
        tools: JSON? = nil,
        topK: Int? = nil,
        topP: Double? = nil,
        trustGroup: String? = nil,
        byName: [String: OptionValue] = [:]
    ) {
        self.bannedTexts = bannedTexts
        self.context = context
        self.date = date
        self.draftAdaptive = draftAdaptive
        self.draftBranches = draftBranches
        self.draftDepth = draftDepth
        self.draftModel = draftModel
        self.draftNodes = draftNodes
        self.dryAllowedLength = dryAllowedLength
        self.dryBase = dryBase
        self.dryMultiplier = dryMultiplier
        self.drySequenceBreakers = drySequenceBreakers
        self.frequencyPenalty = frequencyPenalty
        self.ignoreEos = ignoreEos
        self.logitBias = logitBias
        self.logprobs = logprobs
        self.lora = lora
        self.maxReasoningTokens = maxReasoningTokens
        self.maxTokens = maxTokens
        self.minP = minP
        self.overflow = overflow
        self.penaltyWindow = penaltyWindow
        self.prefixCache = prefixCache
        self.presencePenalty = presencePenalty
        self.priority = priority
        self.repeatPenalty = repeatPenalty
        self.seed = seed
        self.speculate = speculate
        self.stop = stop
        self.stopOnRepetition = stopOnRepetition
        self.temperature = temperature
        self.templateArgs = templateArgs
        self.toolChoice = toolChoice
        self.tools = tools
        self.topK = topK
        self.topP = topP
        self.trustGroup = trustGroup
        self.byName = byName
    }

    var properties: [String: OptionValue] {
        var values: [String: OptionValue] = [:]
        values["banned_texts"] = bannedTexts.map { .list($0) }
        values["context"] = context.map { .int($0) }
        values["date"] = date.map { .text($0) }
        values["draft_adaptive"] = draftAdaptive.map { .flag($0) }
        values["draft_branches"] = draftBranches.map { .int($0) }
        values["draft_depth"] = draftDepth.map { .int($0) }
        values["draft_model"] = draftModel.map { .model($0) }
        values["draft_nodes"] = draftNodes.map { .int($0) }
        values["dry_allowed_length"] = dryAllowedLength.map { .int($0) }
        values["dry_base"] = dryBase.map { .float($0) }
        values["dry_multiplier"] = dryMultiplier.map { .float($0) }
        values["dry_sequence_breakers"] = drySequenceBreakers.map { .list($0) }
        values["frequency_penalty"] = frequencyPenalty.map { .float($0) }
        values["ignore_eos"] = ignoreEos.map { .flag($0) }
        values["logit_bias"] = logitBias.map { .json($0) }
        values["logprobs"] = logprobs.map { .int($0) }
        values["lora"] = lora.map { .lora($0) }
        values["max_reasoning_tokens"] = maxReasoningTokens.map { .int($0) }
        values["max_tokens"] = maxTokens.map { .int($0) }
        values["min_p"] = minP.map { .float($0) }
        values["overflow"] = overflow.map { .text($0.rawValue) }
        values["penalty_window"] = penaltyWindow.map { .int($0) }
        values["prefix_cache"] = prefixCache.map { .flag($0) }
        values["presence_penalty"] = presencePenalty.map { .float($0) }
        values["priority"] = priority.map { .int($0) }
        values["repeat_penalty"] = repeatPenalty.map { .float($0) }
        values["seed"] = seed.map { .int($0) }
        values["speculate"] = speculate.map { .text($0.rawValue) }
        values["stop"] = stop.map { .list($0) }
        values["stop_on_repetition"] = stopOnRepetition.map { .flag($0) }
        values["temperature"] = temperature.map { .float($0) }
        values["template_args"] = templateArgs.map { .json($0) }
        values["tool_choice"] = toolChoice.map { .text($0) }
        values["tools"] = tools.map { .json($0) }
        values["top_k"] = topK.map { .int($0) }
        values["top_p"] = topP.map { .float($0) }
        values["trust_group"] = trustGroup.map { .text($0) }
        return values
    }
}

/// Options of loading a LoRA adapter.
public struct LoraOptions: Options {
    /// Jobs with a higher one go first. Default: 0.
    public var priority: Int?
    /// Multiplies the LoRA adapter's effect. Default: 1.
    public var scale: Double?
    /// The Source whose files the path names. Default: the file system.
    public var source: Source?
    /// Options by the library's own keys, for one that is newer than this package. They override the properties.
    public var byName: [String: OptionValue]

    /// The options are in alphabetical order. One that is left `nil` takes its default.
    public init(
        priority: Int? = nil,
        scale: Double? = nil,
        source: Source? = nil,
        byName: [String: OptionValue] = [:]
    ) {
        self.priority = priority
        self.scale = scale
        self.source = source
        self.byName = byName
    }

    var properties: [String: OptionValue] {
        var values: [String: OptionValue] = [:]
        values["priority"] = priority.map { .int($0) }
        values["scale"] = scale.map { .float($0) }
        values["source"] = source.map { .source($0) }
        return values
    }
}

/// Options of decoding.
public struct DecodeOptions: Options {
    /// The rows whose logits and hidden state are kept. Default: last.
    public var outputs: Outputs?
    /// Jobs with a higher one go first. Default: 0.
    public var priority: Int?
    /// Also keeps each layer's output at the last position. Default: 0.
    public var trace: Bool?
    /// Options by the library's own keys, for one that is newer than this package. They override the properties.
    public var byName: [String: OptionValue]

    /// The options are in alphabetical order. One that is left `nil` takes its default.
    public init(
        outputs: Outputs? = nil,
        priority: Int? = nil,
        trace: Bool? = nil,
        byName: [String: OptionValue] = [:]
    ) {
        self.outputs = outputs
        self.priority = priority
        self.trace = trace
        self.byName = byName
    }

    var properties: [String: OptionValue] {
        var values: [String: OptionValue] = [:]
        values["outputs"] = outputs.map { .text($0.rawValue) }
        values["priority"] = priority.map { .int($0) }
        values["trace"] = trace.map { .flag($0) }
        return values
    }
}

/// Options of taking a snapshot.
public struct SnapshotOptions: Options {
    /// What it holds. Default: full.
    public var kind: SnapshotKind?
    /// Options by the library's own keys, for one that is newer than this package. They override the properties.
    public var byName: [String: OptionValue]

    /// The options are in alphabetical order. One that is left `nil` takes its default.
    public init(
        kind: SnapshotKind? = nil,
        byName: [String: OptionValue] = [:]
    ) {
        self.kind = kind
        self.byName = byName
    }

    var properties: [String: OptionValue] {
        var values: [String: OptionValue] = [:]
        values["kind"] = kind.map { .text($0.rawValue) }
        return values
    }
}

/// Options of restoring a snapshot.
public struct RestoreOptions: Options {
    /// Jobs with a higher one go first. Default: 0.
    public var priority: Int?
    /// Accepts a snapshot of other weights, and runs its tokens again, or its messages if the tokenizer differs.
    /// Default: 0.
    public var replay: Bool?
    /// Options by the library's own keys, for one that is newer than this package. They override the properties.
    public var byName: [String: OptionValue]

    /// The options are in alphabetical order. One that is left `nil` takes its default.
    public init(
        priority: Int? = nil,
        replay: Bool? = nil,
        byName: [String: OptionValue] = [:]
    ) {
        self.priority = priority
        self.replay = replay
        self.byName = byName
    }

    var properties: [String: OptionValue] {
        var values: [String: OptionValue] = [:]
        values["priority"] = priority.map { .int($0) }
        values["replay"] = replay.map { .flag($0) }
        return values
    }
}

/// Options of tokenising.
public struct TokenizeOptions: Options {
    /// Adds the tokens that the tokenizer puts around a text, such as BOS. Default: 1.
    public var addSpecial: Bool?
    /// Turns the spelling of a control token into that token. Default: 0, so that it stays text.
    public var parseSpecial: Bool?
    /// Options by the library's own keys, for one that is newer than this package. They override the properties.
    public var byName: [String: OptionValue]

    /// The options are in alphabetical order. One that is left `nil` takes its default.
    public init(
        addSpecial: Bool? = nil,
        parseSpecial: Bool? = nil,
        byName: [String: OptionValue] = [:]
    ) {
        self.addSpecial = addSpecial
        self.parseSpecial = parseSpecial
        self.byName = byName
    }

    var properties: [String: OptionValue] {
        var values: [String: OptionValue] = [:]
        values["add_special"] = addSpecial.map { .flag($0) }
        values["parse_special"] = parseSpecial.map { .flag($0) }
        return values
    }
}

/// Options of turning tokens into text.
public struct DetokenizeOptions: Options {
    /// Leaves out control tokens. Default: 0.
    public var skipSpecial: Bool?
    /// Options by the library's own keys, for one that is newer than this package. They override the properties.
    public var byName: [String: OptionValue]

    /// The options are in alphabetical order. One that is left `nil` takes its default.
    public init(
        skipSpecial: Bool? = nil,
        byName: [String: OptionValue] = [:]
    ) {
        self.skipSpecial = skipSpecial
        self.byName = byName
    }

    var properties: [String: OptionValue] {
        var values: [String: OptionValue] = [:]
        values["skip_special"] = skipSpecial.map { .flag($0) }
        return values
    }
}

/// Options of sampling a token.
public struct SampleOptions: Options {
    /// Texts that are never written: a token that would complete one is not picked.
    public var bannedTexts: [String]?
    /// The most tokens that may repeat without DRY's penalty. Default: 2.
    public var dryAllowedLength: Int?
    /// DRY's penalty grows by this factor with each further token of the repeat. Default: 1.75.
    public var dryBase: Double?
    /// Turns on DRY: subtracted from the logit of a token that would extend a repeat of earlier tokens. 0.8 is usual.
    /// Default: 0.
    public var dryMultiplier: Double?
    /// Texts that a repeat can't reach across, for DRY. Default: a line break, a colon, a double quote and an asterisk.
    public var drySequenceBreakers: [String]?
    /// Subtracted from a token's logit for each time that this generation has made it. A call that picks tokens outside
    /// a generation counts the whole session. Default: 0.
    public var frequencyPenalty: Double?
    /// Numbers to add to logits, by token id, such as {"42": -100}.
    public var logitBias: JSON?
    /// Keeps the tokens that are at least this share as likely as the likeliest. Default: the model's, or 0.
    public var minP: Double?
    /// The penalties and DRY count only this many of the last tokens; 0 counts all. Default: 0.
    public var penaltyWindow: Int?
    /// Subtracted from a token's logit if this generation has made it, counted likewise. Default: 0.
    public var presencePenalty: Double?
    /// Divides a positive logit, and multiplies a negative one, if the session holds the token. A chat's system prompt
    /// and tools don't count. Default: the model's, or 1.
    public var repeatPenalty: Double?
    /// Makes sampling repeatable: a draw depends only on the seed and the position. Default: a random one.
    public var seed: Int?
    /// Divides the logits; 0 always picks the likeliest token. Default: the model's, or 1. If the model doesn't ask for
    /// sampling, it is 0 unless top_k, top_p, min_p or seed is set. Text that is sampled with none of the first three,
    /// nor a temperature, from you or the model gets temperature 0.7, top_k 40 and min_p 0.1.
    public var temperature: Double?
    /// Keeps the k likeliest tokens; 0 keeps all. Default: the model's, or 0.
    public var topK: Int?
    /// Keeps the fewest likeliest tokens whose probabilities add up to this. Default: the model's, or 1.
    public var topP: Double?
    /// Options by the library's own keys, for one that is newer than this package. They override the properties.
    public var byName: [String: OptionValue]

    /// The options are in alphabetical order. One that is left `nil` takes its default.
    public init(
        bannedTexts: [String]? = nil,
        dryAllowedLength: Int? = nil,
        dryBase: Double? = nil,
        dryMultiplier: Double? = nil,
        drySequenceBreakers: [String]? = nil,
        frequencyPenalty: Double? = nil,
        logitBias: JSON? = nil,
        minP: Double? = nil,
        penaltyWindow: Int? = nil,
        presencePenalty: Double? = nil,
        repeatPenalty: Double? = nil,
        seed: Int? = nil,
        temperature: Double? = nil,
        topK: Int? = nil,
        topP: Double? = nil,
        byName: [String: OptionValue] = [:]
    ) {
        self.bannedTexts = bannedTexts
        self.dryAllowedLength = dryAllowedLength
        self.dryBase = dryBase
        self.dryMultiplier = dryMultiplier
        self.drySequenceBreakers = drySequenceBreakers
        self.frequencyPenalty = frequencyPenalty
        self.logitBias = logitBias
        self.minP = minP
        self.penaltyWindow = penaltyWindow
        self.presencePenalty = presencePenalty
        self.repeatPenalty = repeatPenalty
        self.seed = seed
        self.temperature = temperature
        self.topK = topK
        self.topP = topP
        self.byName = byName
    }

    var properties: [String: OptionValue] {
        var values: [String: OptionValue] = [:]
        values["banned_texts"] = bannedTexts.map { .list($0) }
        values["dry_allowed_length"] = dryAllowedLength.map { .int($0) }
        values["dry_base"] = dryBase.map { .float($0) }
        values["dry_multiplier"] = dryMultiplier.map { .float($0) }
        values["dry_sequence_breakers"] = drySequenceBreakers.map { .list($0) }
        values["frequency_penalty"] = frequencyPenalty.map { .float($0) }
        values["logit_bias"] = logitBias.map { .json($0) }
        values["min_p"] = minP.map { .float($0) }
        values["penalty_window"] = penaltyWindow.map { .int($0) }
        values["presence_penalty"] = presencePenalty.map { .float($0) }
        values["repeat_penalty"] = repeatPenalty.map { .float($0) }
        values["seed"] = seed.map { .int($0) }
        values["temperature"] = temperature.map { .float($0) }
        values["top_k"] = topK.map { .int($0) }
        values["top_p"] = topP.map { .float($0) }
        return values
    }
}

/// Options of verifying guesses.
public struct VerifyOptions: Options {
    /// Texts that are never written: a token that would complete one is not picked.
    public var bannedTexts: [String]?
    /// The most tokens that may repeat without DRY's penalty. Default: 2.
    public var dryAllowedLength: Int?
    /// DRY's penalty grows by this factor with each further token of the repeat. Default: 1.75.
    public var dryBase: Double?
    /// Turns on DRY: subtracted from the logit of a token that would extend a repeat of earlier tokens. 0.8 is usual.
    /// Default: 0.
    public var dryMultiplier: Double?
    /// Texts that a repeat can't reach across, for DRY. Default: a line break, a colon, a double quote and an asterisk.
    public var drySequenceBreakers: [String]?
    /// Subtracted from a token's logit for each time that this generation has made it. A call that picks tokens outside
    /// a generation counts the whole session. Default: 0.
    public var frequencyPenalty: Double?
    /// Numbers to add to logits, by token id, such as {"42": -100}.
    public var logitBias: JSON?
    /// Keeps the tokens that are at least this share as likely as the likeliest. Default: the model's, or 0.
    public var minP: Double?
    /// The penalties and DRY count only this many of the last tokens; 0 counts all. Default: 0.
    public var penaltyWindow: Int?
    /// Subtracted from a token's logit if this generation has made it, counted likewise. Default: 0.
    public var presencePenalty: Double?
    /// Jobs with a higher one go first. Default: 0.
    public var priority: Int?
    /// Divides a positive logit, and multiplies a negative one, if the session holds the token. A chat's system prompt
    /// and tools don't count. Default: the model's, or 1.
    public var repeatPenalty: Double?
    /// Makes sampling repeatable: a draw depends only on the seed and the position. Default: a random one.
    public var seed: Int?
    /// Divides the logits; 0 always picks the likeliest token. Default: the model's, or 1. If the model doesn't ask for
    /// sampling, it is 0 unless top_k, top_p, min_p or seed is set. Text that is sampled with none of the first three,
    /// nor a temperature, from you or the model gets temperature 0.7, top_k 40 and min_p 0.1.
    public var temperature: Double?
    /// Keeps the k likeliest tokens; 0 keeps all. Default: the model's, or 0.
    public var topK: Int?
    /// Keeps the fewest likeliest tokens whose probabilities add up to this. Default: the model's, or 1.
    public var topP: Double?
    /// Options by the library's own keys, for one that is newer than this package. They override the properties.
    public var byName: [String: OptionValue]

    /// The options are in alphabetical order. One that is left `nil` takes its default.
    public init(
        bannedTexts: [String]? = nil,
        dryAllowedLength: Int? = nil,
        dryBase: Double? = nil,
        dryMultiplier: Double? = nil,
        drySequenceBreakers: [String]? = nil,
        frequencyPenalty: Double? = nil,
        logitBias: JSON? = nil,
        minP: Double? = nil,
        penaltyWindow: Int? = nil,
        presencePenalty: Double? = nil,
        priority: Int? = nil,
        repeatPenalty: Double? = nil,
        seed: Int? = nil,
        temperature: Double? = nil,
        topK: Int? = nil,
        topP: Double? = nil,
        byName: [String: OptionValue] = [:]
    ) {
        self.bannedTexts = bannedTexts
        self.dryAllowedLength = dryAllowedLength
        self.dryBase = dryBase
        self.dryMultiplier = dryMultiplier
        self.drySequenceBreakers = drySequenceBreakers
        self.frequencyPenalty = frequencyPenalty
        self.logitBias = logitBias
        self.minP = minP
        self.penaltyWindow = penaltyWindow
        self.presencePenalty = presencePenalty
        self.priority = priority
        self.repeatPenalty = repeatPenalty
        self.seed = seed
        self.temperature = temperature
        self.topK = topK
        self.topP = topP
        self.byName = byName
    }

    var properties: [String: OptionValue] {
        var values: [String: OptionValue] = [:]
        values["banned_texts"] = bannedTexts.map { .list($0) }
        values["dry_allowed_length"] = dryAllowedLength.map { .int($0) }
        values["dry_base"] = dryBase.map { .float($0) }
        values["dry_multiplier"] = dryMultiplier.map { .float($0) }
        values["dry_sequence_breakers"] = drySequenceBreakers.map { .list($0) }
        values["frequency_penalty"] = frequencyPenalty.map { .float($0) }
        values["logit_bias"] = logitBias.map { .json($0) }
        values["min_p"] = minP.map { .float($0) }
        values["penalty_window"] = penaltyWindow.map { .int($0) }
        values["presence_penalty"] = presencePenalty.map { .float($0) }
        values["priority"] = priority.map { .int($0) }
        values["repeat_penalty"] = repeatPenalty.map { .float($0) }
        values["seed"] = seed.map { .int($0) }
        values["temperature"] = temperature.map { .float($0) }
        values["top_k"] = topK.map { .int($0) }
        values["top_p"] = topP.map { .float($0) }
        return values
    }
}

/// Options of generating and chatting.
public struct GenerateOptions: Options {
    /// Texts that are never written: a token that would complete one is not picked.
    public var bannedTexts: [String]?
    /// Texts to score as the answer, in place of generating one.
    public var choices: [String]?
    /// In a chat, takes the last message for the assistant's unfinished reply, and goes on with it. Default: 0.
    public var continueReply: Bool?
    /// In a chat, the date that the template sees, as 2025-03-31 or 2025-03-31T18:30. Default: the local time at which
    /// the chat began.
    public var date: String?
    /// Verifies only the guesses that pay, by measured hits and times; 0 goes up to the limits. Default: 1.
    public var draftAdaptive: Bool?
    /// The most guesses for one position. A recurrent model takes one. Default: 3.
    public var draftBranches: Int?
    /// The most guesses in a row. Default: 32 for lookup, 12 for draft, 4 for mtp.
    public var draftDepth: Int?
    /// The Model that guesses, for speculate = auto or draft.
    public var draftModel: Model?
    /// The most guesses in one step. Default: 32.
    public var draftNodes: Int?
    /// The most tokens that may repeat without DRY's penalty. Default: 2.
    public var dryAllowedLength: Int?
    /// DRY's penalty grows by this factor with each further token of the repeat. Default: 1.75.
    public var dryBase: Double?
    /// Turns on DRY: subtracted from the logit of a token that would extend a repeat of earlier tokens. 0.8 is usual.
    /// Default: 0.
    public var dryMultiplier: Double?
    /// Texts that a repeat can't reach across, for DRY. Default: a line break, a colon, a double quote and an asterisk.
    public var drySequenceBreakers: [String]?
    /// Subtracted from a token's logit for each time that this generation has made it. A call that picks tokens outside
    /// a generation counts the whole session. Default: 0.
    public var frequencyPenalty: Double?
    /// A grammar, in GBNF or in Lark's syntax, that the answer must follow.
    public var grammar: String?
    /// Goes on past the model's end-of-sequence tokens. Default: 0.
    public var ignoreEos: Bool?
    /// A JSON Schema that the answer must satisfy.
    public var jsonSchema: JSON?
    /// Numbers to add to logits, by token id, such as {"42": -100}.
    public var logitBias: JSON?
    /// Reports each token's log-probability, with this many of the likeliest tokens in its place. Default: none.
    public var logprobs: Int?
    /// The tokens after which reasoning is closed, so that the answer follows. Default: what leaves it a share.
    public var maxReasoningTokens: Int?
    /// The most tokens to generate. Default: no limit but the context.
    public var maxTokens: Int?
    /// Keeps the tokens that are at least this share as likely as the likeliest. Default: the model's, or 0.
    public var minP: Double?
    /// In a chat, what to do with messages that outgrow the context. Default: error.
    public var overflow: Overflow?
    /// The penalties and DRY count only this many of the last tokens; 0 counts all. Default: 0.
    public var penaltyWindow: Int?
    /// Subtracted from a token's logit if this generation has made it, counted likewise. Default: 0.
    public var presencePenalty: Double?
    /// Jobs with a higher one go first. Default: 0.
    public var priority: Int?
    /// A regular expression that the whole answer must match.
    public var regex: String?
    /// Divides a positive logit, and multiplies a negative one, if the session holds the token. A chat's system prompt
    /// and tools don't count. Default: the model's, or 1.
    public var repeatPenalty: Double?
    /// In a chat, whether the model answers; 0 only runs the messages, ready for forking. Default: 1.
    public var reply: Bool?
    /// Goes on with the session's last generation, under the options that it had, bar speculation. Default: 0.
    public var resume: Bool?
    /// Makes sampling repeatable: a draw depends only on the seed and the position. Default: a random one.
    public var seed: Int?
    /// What guesses tokens, to give the same ones sooner. Default: auto.
    public var speculate: Speculate?
    /// Texts that end the generation and are left out of it.
    public var stop: [String]?
    /// Ends a generation that is stuck in a loop, with the reason repetition. Default: only if neither max_tokens nor
    /// ignore_eos is set, and not in text that a constraint holds.
    public var stopOnRepetition: Bool?
    /// Divides the logits; 0 always picks the likeliest token. Default: the model's, or 1. If the model doesn't ask for
    /// sampling, it is 0 unless top_k, top_p, min_p or seed is set. Text that is sampled with none of the first three,
    /// nor a temperature, from you or the model gets temperature 0.7, top_k 40 and min_p 0.1.
    public var temperature: Double?
    /// In a chat, a JSON object of further variables for the template, such as {"enable_thinking": false}.
    public var templateArgs: JSON?
    /// Whether the model calls a tool: auto, none, required, or the name of the one to call. Default: auto.
    public var toolChoice: String?
    /// In a chat, a JSON list of the functions that the model may call.
    public var tools: JSON?
    /// Keeps the k likeliest tokens; 0 keeps all. Default: the model's, or 0.
    public var topK: Int?
    /// Keeps the fewest likeliest tokens whose probabilities add up to this. Default: the model's, or 1.
    public var topP: Double?
    /// Options by the library's own keys, for one that is newer than this package. They override the properties.
    public var byName: [String: OptionValue]

    /// The options are in alphabetical order. One that is left `nil` takes its default.
    public init(
        bannedTexts: [String]? = nil,
        choices: [String]? = nil,
        continueReply: Bool? = nil,
        date: String? = nil,
        draftAdaptive: Bool? = nil,
        draftBranches: Int? = nil,
        draftDepth: Int? = nil,
        draftModel: Model? = nil,
        draftNodes: Int? = nil,
        dryAllowedLength: Int? = nil,
        dryBase: Double? = nil,
        dryMultiplier: Double? = nil,
        drySequenceBreakers: [String]? = nil,
        frequencyPenalty: Double? = nil,
        grammar: String? = nil,
        ignoreEos: Bool? = nil,
        jsonSchema: JSON? = nil,
        logitBias: JSON? = nil,
        logprobs: Int? = nil,
        maxReasoningTokens: Int? = nil,
        maxTokens: Int? = nil,
        minP: Double? = nil,
        overflow: Overflow? = nil,
        penaltyWindow: Int? = nil,
        presencePenalty: Double? = nil,
        priority: Int? = nil,
        regex: String? = nil,
        repeatPenalty: Double? = nil,
        reply: Bool? = nil,
        resume: Bool? = nil,
        seed: Int? = nil,
        speculate: Speculate? = nil,
        stop: [String]? = nil,
        stopOnRepetition: Bool? = nil,
        temperature: Double? = nil,
        templateArgs: JSON? = nil,
        toolChoice: String? = nil,
        tools: JSON? = nil,
        topK: Int? = nil,
        topP: Double? = nil,
        byName: [String: OptionValue] = [:]
    ) {
        self.bannedTexts = bannedTexts
        self.choices = choices
        self.continueReply = continueReply
        self.date = date
        self.draftAdaptive = draftAdaptive
        self.draftBranches = draftBranches
        self.draftDepth = draftDepth
        self.draftModel = draftModel
        self.draftNodes = draftNodes
        self.dryAllowedLength = dryAllowedLength
        self.dryBase = dryBase
        self.dryMultiplier = dryMultiplier
        self.drySequenceBreakers = drySequenceBreakers
        self.frequencyPenalty = frequencyPenalty
        self.grammar = grammar
        self.ignoreEos = ignoreEos
        self.jsonSchema = jsonSchema
        self.logitBias = logitBias
        self.logprobs = logprobs
        self.maxReasoningTokens = maxReasoningTokens
        self.maxTokens = maxTokens
        self.minP = minP
        self.overflow = overflow
        self.penaltyWindow = penaltyWindow
        self.presencePenalty = presencePenalty
        self.priority = priority
        self.regex = regex
        self.repeatPenalty = repeatPenalty
        self.reply = reply
        self.resume = resume
        self.seed = seed
        self.speculate = speculate
        self.stop = stop
        self.stopOnRepetition = stopOnRepetition
        self.temperature = temperature
        self.templateArgs = templateArgs
        self.toolChoice = toolChoice
        self.tools = tools
        self.topK = topK
        self.topP = topP
        self.byName = byName
    }

    var properties: [String: OptionValue] {
        var values: [String: OptionValue] = [:]
        values["banned_texts"] = bannedTexts.map { .list($0) }
        values["choices"] = choices.map { .list($0) }
        values["continue_reply"] = continueReply.map { .flag($0) }
        values["date"] = date.map { .text($0) }
        values["draft_adaptive"] = draftAdaptive.map { .flag($0) }
        values["draft_branches"] = draftBranches.map { .int($0) }
        values["draft_depth"] = draftDepth.map { .int($0) }
        values["draft_model"] = draftModel.map { .model($0) }
        values["draft_nodes"] = draftNodes.map { .int($0) }
        values["dry_allowed_length"] = dryAllowedLength.map { .int($0) }
        values["dry_base"] = dryBase.map { .float($0) }
        values["dry_multiplier"] = dryMultiplier.map { .float($0) }
        values["dry_sequence_breakers"] = drySequenceBreakers.map { .list($0) }
        values["frequency_penalty"] = frequencyPenalty.map { .float($0) }
        values["grammar"] = grammar.map { .text($0) }
        values["ignore_eos"] = ignoreEos.map { .flag($0) }
        values["json_schema"] = jsonSchema.map { .json($0) }
        values["logit_bias"] = logitBias.map { .json($0) }
        values["logprobs"] = logprobs.map { .int($0) }
        values["max_reasoning_tokens"] = maxReasoningTokens.map { .int($0) }
        values["max_tokens"] = maxTokens.map { .int($0) }
        values["min_p"] = minP.map { .float($0) }
        values["overflow"] = overflow.map { .text($0.rawValue) }
        values["penalty_window"] = penaltyWindow.map { .int($0) }
        values["presence_penalty"] = presencePenalty.map { .float($0) }
        values["priority"] = priority.map { .int($0) }
        values["regex"] = regex.map { .text($0) }
        values["repeat_penalty"] = repeatPenalty.map { .float($0) }
        values["reply"] = reply.map { .flag($0) }
        values["resume"] = resume.map { .flag($0) }
        values["seed"] = seed.map { .int($0) }
        values["speculate"] = speculate.map { .text($0.rawValue) }
        values["stop"] = stop.map { .list($0) }
        values["stop_on_repetition"] = stopOnRepetition.map { .flag($0) }
        values["temperature"] = temperature.map { .float($0) }
        values["template_args"] = templateArgs.map { .json($0) }
        values["tool_choice"] = toolChoice.map { .text($0) }
        values["tools"] = tools.map { .json($0) }
        values["top_k"] = topK.map { .int($0) }
        values["top_p"] = topP.map { .float($0) }
        return values
    }
}

/// Options of embedding.
public struct EmbedOptions: Options {
    /// Keeps only this many leading dimensions, before normalising. Default: all.
    public var dimensions: Int?
    /// Scales each vector to length 1. Default: the model's, or 0.
    public var normalize: Bool?
    /// Turns the spelling of a control token in a text into that token. Default: 0, so that it stays text.
    public var parseSpecial: Bool?
    /// How token vectors become one vector. Default: the model's; else mean, or last for a decoder. A classifier has no
    /// default.
    public var pooling: Pooling?
    /// Jobs with a higher one go first. Default: 0.
    public var priority: Int?
    /// The name of one of the model's prompts, to put before each text; empty for none. Default: the model's.
    public var promptName: String?
    /// For a text beyond the model's limit: 1 cuts it, as sentence-transformers does, and 0 refuses it. Default:
    /// neither, so that all of it is run, in windows that count by their length.
    public var truncate: Bool?
    /// Options by the library's own keys, for one that is newer than this package. They override the properties.
    public var byName: [String: OptionValue]

    /// The options are in alphabetical order. One that is left `nil` takes its default.
    public init(
        dimensions: Int? = nil,
        normalize: Bool? = nil,
        parseSpecial: Bool? = nil,
        pooling: Pooling? = nil,
        priority: Int? = nil,
        promptName: String? = nil,
        truncate: Bool? = nil,
        byName: [String: OptionValue] = [:]
    ) {
        self.dimensions = dimensions
        self.normalize = normalize
        self.parseSpecial = parseSpecial
        self.pooling = pooling
        self.priority = priority
        self.promptName = promptName
        self.truncate = truncate
        self.byName = byName
    }

    var properties: [String: OptionValue] {
        var values: [String: OptionValue] = [:]
        values["dimensions"] = dimensions.map { .int($0) }
        values["normalize"] = normalize.map { .flag($0) }
        values["parse_special"] = parseSpecial.map { .flag($0) }
        values["pooling"] = pooling.map { .text($0.rawValue) }
        values["priority"] = priority.map { .int($0) }
        values["prompt_name"] = promptName.map { .text($0) }
        values["truncate"] = truncate.map { .flag($0) }
        return values
    }
}

/// Options of reranking.
public struct RerankOptions: Options {
    /// Turns the spelling of a control token in a text into that token. Default: 0, so that it stays text.
    public var parseSpecial: Bool?
    /// Jobs with a higher one go first. Default: 0.
    public var priority: Int?
    /// The name of one of the model's prompts, to put before the query or to instruct a decoder; empty for none.
    /// Default: the model's.
    public var promptName: String?
    /// For a pair beyond the model's limit: 1 cuts it, its longer text first, and 0 refuses it. Default: neither, so
    /// that all of it is run, in overlapping windows of which the best counts.
    public var truncate: Bool?
    /// Options by the library's own keys, for one that is newer than this package. They override the properties.
    public var byName: [String: OptionValue]

    /// The options are in alphabetical order. One that is left `nil` takes its default.
    public init(
        parseSpecial: Bool? = nil,
        priority: Int? = nil,
        promptName: String? = nil,
        truncate: Bool? = nil,
        byName: [String: OptionValue] = [:]
    ) {
        self.parseSpecial = parseSpecial
        self.priority = priority
        self.promptName = promptName
        self.truncate = truncate
        self.byName = byName
    }

    var properties: [String: OptionValue] {
        var values: [String: OptionValue] = [:]
        values["parse_special"] = parseSpecial.map { .flag($0) }
        values["priority"] = priority.map { .int($0) }
        values["prompt_name"] = promptName.map { .text($0) }
        values["truncate"] = truncate.map { .flag($0) }
        return values
    }
}

/// Options of classifying.
public struct ClassifyOptions: Options {
    /// How a word's tokens decide its label. Only for a token classifier. Default: first.
    public var aggregation: Aggregation?
    /// Gives only this many of a text's labels, the best. Not for a token classifier. Default: all.
    public var maxLabels: Int?
    /// Turns the spelling of a control token in a text into that token. Default: 0, so that it stays text.
    public var parseSpecial: Bool?
    /// Jobs with a higher one go first. Default: 0.
    public var priority: Int?
    /// How a text's logits become scores. Not for a token classifier. Default: by the model's `problem_type`.
    public var scoring: Scoring?
    /// For a text beyond the model's limit: 1 cuts it, and 0 refuses it. Default: neither, so that all of it is run, in
    /// windows.
    public var truncate: Bool?
    /// Options by the library's own keys, for one that is newer than this package. They override the properties.
    public var byName: [String: OptionValue]

    /// The options are in alphabetical order. One that is left `nil` takes its default.
    public init(
        aggregation: Aggregation? = nil,
        maxLabels: Int? = nil,
        parseSpecial: Bool? = nil,
        priority: Int? = nil,
        scoring: Scoring? = nil,
        truncate: Bool? = nil,
        byName: [String: OptionValue] = [:]
    ) {
        self.aggregation = aggregation
        self.maxLabels = maxLabels
        self.parseSpecial = parseSpecial
        self.priority = priority
        self.scoring = scoring
        self.truncate = truncate
        self.byName = byName
    }

    var properties: [String: OptionValue] {
        var values: [String: OptionValue] = [:]
        values["aggregation"] = aggregation.map { .text($0.rawValue) }
        values["max_labels"] = maxLabels.map { .int($0) }
        values["parse_special"] = parseSpecial.map { .flag($0) }
        values["priority"] = priority.map { .int($0) }
        values["scoring"] = scoring.map { .text($0.rawValue) }
        values["truncate"] = truncate.map { .flag($0) }
        return values
    }
}

/// Options of speaking.
public struct SpeakOptions: Options {
    /// Texts that are never written: a token that would complete one is not picked.
    public var bannedTexts: [String]?
    /// The frames that are turned into audio at a time. More take a little less work, and come later. Default: 1.
    public var chunkFrames: Int?
    /// The most tokens that may repeat without DRY's penalty. Default: 2.
    public var dryAllowedLength: Int?
    /// DRY's penalty grows by this factor with each further token of the repeat. Default: 1.75.
    public var dryBase: Double?
    /// Turns on DRY: subtracted from the logit of a token that would extend a repeat of earlier tokens. 0.8 is usual.
    /// Default: 0.
    public var dryMultiplier: Double?
    /// Texts that a repeat can't reach across, for DRY. Default: a line break, a colon, a double quote and an asterisk.
    public var drySequenceBreakers: [String]?
    /// Subtracted from a token's logit for each time that this generation has made it. A call that picks tokens outside
    /// a generation counts the whole session. Default: 0.
    public var frequencyPenalty: Double?
    /// How to speak, in plain words, for a model that was trained to follow them. Default: none.
    public var instructions: String?
    /// The name of one of the model's languages, such as english. Default: auto.
    public var language: String?
    /// Numbers to add to logits, by token id, such as {"42": -100}.
    public var logitBias: JSON?
    /// The most frames to make. Default: the model's limit, or else the context's.
    public var maxFrames: Int?
    /// Keeps the tokens that are at least this share as likely as the likeliest. Default: the model's, or 0.
    public var minP: Double?
    /// The penalties and DRY count only this many of the last tokens; 0 counts all. Default: 0.
    public var penaltyWindow: Int?
    /// The temperature for a frame's other codes. Default: 0 if temperature is set to 0, or else the model's.
    public var predictorTemperature: Double?
    /// The top_k for a frame's other codes. Default: the model's.
    public var predictorTopK: Int?
    /// The top_p for a frame's other codes. Default: the model's.
    public var predictorTopP: Double?
    /// Subtracted from a token's logit if this generation has made it, counted likewise. Default: 0.
    public var presencePenalty: Double?
    /// Jobs with a higher one go first. Default: 0.
    public var priority: Int?
    /// Divides a positive logit, and multiplies a negative one, if the session holds the token. A chat's system prompt
    /// and tools don't count. Default: the model's, or 1.
    public var repeatPenalty: Double?
    /// Makes sampling repeatable: a draw depends only on the seed and the position. Default: a random one.
    public var seed: Int?
    /// The name of one of the model's preset speakers. Default: none.
    public var speaker: String?
    /// In place of a preset, a speaker's embedding: a JSON list of hidden_size numbers.
    public var speakerEmbedding: JSON?
    /// Divides the logits; 0 always picks the likeliest token. Default: the model's, or 1. If the model doesn't ask for
    /// sampling, it is 0 unless top_k, top_p, min_p or seed is set. Text that is sampled with none of the first three,
    /// nor a temperature, from you or the model gets temperature 0.7, top_k 40 and min_p 0.1.
    public var temperature: Double?
    /// Keeps the k likeliest tokens; 0 keeps all. Default: the model's, or 0.
    public var topK: Int?
    /// Keeps the fewest likeliest tokens whose probabilities add up to this. Default: the model's, or 1.
    public var topP: Double?
    /// Gives the model all of the text before its first frame; 0 gives it a token with each frame. Default: the model's
    /// way.
    public var wholeText: Bool?
    /// Options by the library's own keys, for one that is newer than this package. They override the properties.
    public var byName: [String: OptionValue]

    /// The options are in alphabetical order. One that is left `nil` takes its default.
    public init(
        bannedTexts: [String]? = nil,
        chunkFrames: Int? = nil,
        dryAllowedLength: Int? = nil,
        dryBase: Double? = nil,
        dryMultiplier: Double? = nil,
        drySequenceBreakers: [String]? = nil,
        frequencyPenalty: Double? = nil,
        instructions: String? = nil,
        language: String? = nil,
        logitBias: JSON? = nil,
        maxFrames: Int? = nil,
        minP: Double? = nil,
        penaltyWindow: Int? = nil,
        predictorTemperature: Double? = nil,
        predictorTopK: Int? = nil,
        predictorTopP: Double? = nil,
        presencePenalty: Double? = nil,
        priority: Int? = nil,
        repeatPenalty: Double? = nil,
        seed: Int? = nil,
        speaker: String? = nil,
        speakerEmbedding: JSON? = nil,
        temperature: Double? = nil,
        topK: Int? = nil,
        topP: Double? = nil,
        wholeText: Bool? = nil,
        byName: [String: OptionValue] = [:]
    ) {
        self.bannedTexts = bannedTexts
        self.chunkFrames = chunkFrames
        self.dryAllowedLength = dryAllowedLength
        self.dryBase = dryBase
        self.dryMultiplier = dryMultiplier
        self.drySequenceBreakers = drySequenceBreakers
        self.frequencyPenalty = frequencyPenalty
        self.instructions = instructions
        self.language = language
        self.logitBias = logitBias
        self.maxFrames = maxFrames
        self.minP = minP
        self.penaltyWindow = penaltyWindow
        self.predictorTemperature = predictorTemperature
        self.predictorTopK = predictorTopK
        self.predictorTopP = predictorTopP
        self.presencePenalty = presencePenalty
        self.priority = priority
        self.repeatPenalty = repeatPenalty
        self.seed = seed
        self.speaker = speaker
        self.speakerEmbedding = speakerEmbedding
        self.temperature = temperature
        self.topK = topK
        self.topP = topP
        self.wholeText = wholeText
        self.byName = byName
    }

    var properties: [String: OptionValue] {
        var values: [String: OptionValue] = [:]
        values["banned_texts"] = bannedTexts.map { .list($0) }
        values["chunk_frames"] = chunkFrames.map { .int($0) }
        values["dry_allowed_length"] = dryAllowedLength.map { .int($0) }
        values["dry_base"] = dryBase.map { .float($0) }
        values["dry_multiplier"] = dryMultiplier.map { .float($0) }
        values["dry_sequence_breakers"] = drySequenceBreakers.map { .list($0) }
        values["frequency_penalty"] = frequencyPenalty.map { .float($0) }
        values["instructions"] = instructions.map { .text($0) }
        values["language"] = language.map { .text($0) }
        values["logit_bias"] = logitBias.map { .json($0) }
        values["max_frames"] = maxFrames.map { .int($0) }
        values["min_p"] = minP.map { .float($0) }
        values["penalty_window"] = penaltyWindow.map { .int($0) }
        values["predictor_temperature"] = predictorTemperature.map { .float($0) }
        values["predictor_top_k"] = predictorTopK.map { .int($0) }
        values["predictor_top_p"] = predictorTopP.map { .float($0) }
        values["presence_penalty"] = presencePenalty.map { .float($0) }
        values["priority"] = priority.map { .int($0) }
        values["repeat_penalty"] = repeatPenalty.map { .float($0) }
        values["seed"] = seed.map { .int($0) }
        values["speaker"] = speaker.map { .text($0) }
        values["speaker_embedding"] = speakerEmbedding.map { .json($0) }
        values["temperature"] = temperature.map { .float($0) }
        values["top_k"] = topK.map { .int($0) }
        values["top_p"] = topP.map { .float($0) }
        values["whole_text"] = wholeText.map { .flag($0) }
        return values
    }
}

/// Options of transcribing.
public struct TranscribeOptions: Options {
    /// How many channels the samples have, interleaved. They are averaged. Default: 1.
    public var channels: Int?
    /// The language that is spoken, as a code such as en or a name such as english. With auto it is detected. Default:
    /// the one that the model's files name, or else auto.
    public var language: String?
    /// The most tokens for each 30 s of audio. Default: the model's limit.
    public var maxTokens: Int?
    /// The most silence that the model hears after the audio. Less is quicker for a short clip, and can change the
    /// words. Default: as much as fills the model's 30 s.
    public var paddingMs: Int?
    /// Jobs with a higher one go first. Default: 0.
    public var priority: Int?
    /// Names and other words to expect, as plain text. Default: none.
    public var prompt: String?
    /// Gives no words where there is only silence or noise. Default: 1.
    public var skipSilence: Bool?
    /// Cuts the text into segments with their times. Default: 1 for audio beyond 30 s, or else the model's way.
    public var timestamps: Bool?
    /// Writes English, whatever language is spoken. Default: the model's way, which is mostly 0.
    public var translate: Bool?
    /// Options by the library's own keys, for one that is newer than this package. They override the properties.
    public var byName: [String: OptionValue]

    /// The options are in alphabetical order. One that is left `nil` takes its default.
    public init(
        channels: Int? = nil,
        language: String? = nil,
        maxTokens: Int? = nil,
        paddingMs: Int? = nil,
        priority: Int? = nil,
        prompt: String? = nil,
        skipSilence: Bool? = nil,
        timestamps: Bool? = nil,
        translate: Bool? = nil,
        byName: [String: OptionValue] = [:]
    ) {
        self.channels = channels
        self.language = language
        self.maxTokens = maxTokens
        self.paddingMs = paddingMs
        self.priority = priority
        self.prompt = prompt
        self.skipSilence = skipSilence
        self.timestamps = timestamps
        self.translate = translate
        self.byName = byName
    }

    var properties: [String: OptionValue] {
        var values: [String: OptionValue] = [:]
        values["channels"] = channels.map { .int($0) }
        values["language"] = language.map { .text($0) }
        values["max_tokens"] = maxTokens.map { .int($0) }
        values["padding_ms"] = paddingMs.map { .int($0) }
        values["priority"] = priority.map { .int($0) }
        values["prompt"] = prompt.map { .text($0) }
        values["skip_silence"] = skipSilence.map { .flag($0) }
        values["timestamps"] = timestamps.map { .flag($0) }
        values["translate"] = translate.map { .flag($0) }
        return values
    }
}

/// Options of listening.
public struct ListenOptions: Options {
    /// How many channels the samples have, interleaved. They are averaged. Default: 1.
    public var channels: Int?
    /// The language that is spoken, as a code such as en or a name such as english. With auto it is detected. Default:
    /// the one that the model's files name, or else auto.
    public var language: String?
    /// The most tokens for each 30 s of audio. Default: the model's limit.
    public var maxTokens: Int?
    /// The most silence that the model hears after the audio. Less is quicker for a short clip, and can change the
    /// words. Default: as much as fills the model's 30 s.
    public var paddingMs: Int?
    /// Speech has stopped after a pause this long. Default: 500.
    public var pauseMs: Int?
    /// Jobs with a higher one go first. Default: 0.
    public var priority: Int?
    /// Names and other words to expect, as plain text. Default: none.
    public var prompt: String?
    /// Gives no words where there is only silence or noise. Default: 1.
    public var skipSilence: Bool?
    /// Speech starts when its probability reaches this, and pauses 0.15 below it. Default: 0.5.
    public var speechThreshold: Double?
    /// Cuts the text into segments with their times. Default: 1 for audio beyond 30 s, or else the model's way.
    public var timestamps: Bool?
    /// The Model that turns each utterance into a line of text. Default: none.
    public var transcriber: Model?
    /// Writes English, whatever language is spoken. Default: the model's way, which is mostly 0.
    public var translate: Bool?
    /// Options by the library's own keys, for one that is newer than this package. They override the properties.
    public var byName: [String: OptionValue]

    /// The options are in alphabetical order. One that is left `nil` takes its default.
    public init(
        channels: Int? = nil,
        language: String? = nil,
        maxTokens: Int? = nil,
        paddingMs: Int? = nil,
        pauseMs: Int? = nil,
        priority: Int? = nil,
        prompt: String? = nil,
        skipSilence: Bool? = nil,
        speechThreshold: Double? = nil,
        timestamps: Bool? = nil,
        transcriber: Model? = nil,
        translate: Bool? = nil,
        byName: [String: OptionValue] = [:]
    ) {
        self.channels = channels
        self.language = language
        self.maxTokens = maxTokens
        self.paddingMs = paddingMs
        self.pauseMs = pauseMs
        self.priority = priority
        self.prompt = prompt
        self.skipSilence = skipSilence
        self.speechThreshold = speechThreshold
        self.timestamps = timestamps
        self.transcriber = transcriber
        self.translate = translate
        self.byName = byName
    }

    var properties: [String: OptionValue] {
        var values: [String: OptionValue] = [:]
        values["channels"] = channels.map { .int($0) }
        values["language"] = language.map { .text($0) }
        values["max_tokens"] = maxTokens.map { .int($0) }
        values["padding_ms"] = paddingMs.map { .int($0) }
        values["pause_ms"] = pauseMs.map { .int($0) }
        values["priority"] = priority.map { .int($0) }
        values["prompt"] = prompt.map { .text($0) }
        values["skip_silence"] = skipSilence.map { .flag($0) }
        values["speech_threshold"] = speechThreshold.map { .float($0) }
        values["timestamps"] = timestamps.map { .flag($0) }
        values["transcriber"] = transcriber.map { .model($0) }
        values["translate"] = translate.map { .flag($0) }
        return values
    }
}
