// Code generated from bindings/templates/options.go.jinja. DO NOT EDIT.

package inlay

import "slices"

// Option is accepted by every call that takes options. [WithOption] makes one.
type Option interface {
	RuntimeOption
	ModelOption
	PlanOption
	JobOption
	SessionOption
	LoRAOption
	DecodeOption
	SnapshotOption
	RestoreOption
	TokenizeOption
	DetokenizeOption
	SampleOption
	VerifyOption
	GenerateOption
	EmbedOption
	RerankOption
	ClassifyOption
	SpeakOption
	TranscribeOption
	ListenOption
}

// RuntimeOption is an option of [NewRuntime].
type RuntimeOption interface {
	option
	isRuntimeOption()
}

func (setting) isRuntimeOption() {}

// ModelOption is an option of [Runtime.LoadModel].
type ModelOption interface {
	option
	isModelOption()
}

func (setting) isModelOption() {}

// PlanOption is an option of [PlanModel].
type PlanOption interface {
	option
	isPlanOption()
}

func (setting) isPlanOption() {}

// JobOption is an option of a job that has no others, such as [Snapshot.Save].
type JobOption interface {
	option
	isJobOption()
}

func (setting) isJobOption() {}

// SessionOption is an option of [Model.NewSession] and [Session.Fork].
type SessionOption interface {
	option
	isSessionOption()
}

func (setting) isSessionOption() {}

// LoRAOption is an option of [Model.LoadLoRA].
type LoRAOption interface {
	option
	isLoRAOption()
}

func (setting) isLoRAOption() {}

// DecodeOption is an option of [Session.Decode] and [Session.DecodeEmbeds].
type DecodeOption interface {
	option
	isDecodeOption()
}

func (setting) isDecodeOption() {}

// SnapshotOption is an option of [Session.Snapshot].
type SnapshotOption interface {
	option
	isSnapshotOption()
}

func (setting) isSnapshotOption() {}

// RestoreOption is an option of [Session.Restore].
type RestoreOption interface {
	option
	isRestoreOption()
}

func (setting) isRestoreOption() {}

// TokenizeOption is an option of [Model.Tokenize].
type TokenizeOption interface {
	option
	isTokenizeOption()
}

func (setting) isTokenizeOption() {}

// DetokenizeOption is an option of [Model.Detokenize].
type DetokenizeOption interface {
	option
	isDetokenizeOption()
}

func (setting) isDetokenizeOption() {}

// SampleOption is an option of [Session.Sample].
type SampleOption interface {
	option
	isSampleOption()
}

func (setting) isSampleOption() {}

// VerifyOption is an option of [Session.Verify].
type VerifyOption interface {
	option
	isVerifyOption()
}

func (setting) isVerifyOption() {}

// GenerateOption is an option of [Session.Say], [Session.Chat] and [Session.Generate].
type GenerateOption interface {
	option
	isGenerateOption()
}

func (setting) isGenerateOption() {}

// EmbedOption is an option of [Model.Embed] and [Model.EmbedTokens].
type EmbedOption interface {
	option
	isEmbedOption()
}

func (setting) isEmbedOption() {}

// RerankOption is an option of [Model.Rerank].
type RerankOption interface {
	option
	isRerankOption()
}

func (setting) isRerankOption() {}

// ClassifyOption is an option of [Model.Classify].
type ClassifyOption interface {
	option
	isClassifyOption()
}

func (setting) isClassifyOption() {}

// SpeakOption is an option of the calls that name it.
type SpeakOption interface {
	option
	isSpeakOption()
}

func (setting) isSpeakOption() {}

// TranscribeOption is an option of [Model.Transcribe].
type TranscribeOption interface {
	option
	isTranscribeOption()
}

func (setting) isTranscribeOption() {}

// ListenOption is an option of [Model.Listen].
type ListenOption interface {
	option
	isListenOption()
}

func (setting) isListenOption() {}

// Aggregation is one of the choices below. The name of a choice that a later library adds converts to it.
type Aggregation string

// The choices of [Aggregation].
const (
	AggregationFirst   Aggregation = "first"
	AggregationAverage Aggregation = "average"
	AggregationMax     Aggregation = "max"
	AggregationSimple  Aggregation = "simple"
)

// Backend is one of the choices below. The name of a choice that a later library adds converts to it.
type Backend string

// The choices of [Backend].
const (
	BackendAuto Backend = "auto"
	BackendCPU  Backend = "cpu"
	BackendGPU  Backend = "gpu"
)

// CPUKernels is one of the choices below. The name of a choice that a later library adds converts to it.
type CPUKernels string

// The choices of [CPUKernels].
const (
	CPUKernelsAuto      CPUKernels = "auto"
	CPUKernelsReference CPUKernels = "reference"
	CPUKernelsPortable  CPUKernels = "portable"
	CPUKernelsAVX2      CPUKernels = "avx2"
	CPUKernelsAVXVnni   CPUKernels = "avx_vnni"
	CPUKernelsAVX512    CPUKernels = "avx512"
	CPUKernelsNeon      CPUKernels = "neon"
	CPUKernelsNeonDot   CPUKernels = "neon_dot"
	CPUKernelsNeonI8mm  CPUKernels = "neon_i8mm"
)

// Drive is one of the choices below. The name of a choice that a later library adds converts to it.
type Drive string

// The choices of [Drive].
const (
	DriveBackground Drive = "background"
	DriveManual     Drive = "manual"
)

// GPUKernels is one of the choices below. The name of a choice that a later library adds converts to it.
type GPUKernels string

// The choices of [GPUKernels].
const (
	GPUKernelsAuto       GPUKernels = "auto"
	GPUKernelsNoMatrices GPUKernels = "no_matrices"
	GPUKernelsPortable   GPUKernels = "portable"
)

// KV is one of the choices below. The name of a choice that a later library adds converts to it.
type KV string

// The choices of [KV].
const (
	KVF16 KV = "f16"
	KVF32 KV = "f32"
	KVQ8  KV = "q8"
	KVQ4  KV = "q4"
)

// Outputs is one of the choices below. The name of a choice that a later library adds converts to it.
type Outputs string

// The choices of [Outputs].
const (
	OutputsLast Outputs = "last"
	OutputsAll  Outputs = "all"
	OutputsNone Outputs = "none"
)

// Overflow is one of the choices below. The name of a choice that a later library adds converts to it.
type Overflow string

// The choices of [Overflow].
const (
	OverflowError     Overflow = "error"
	OverflowDropTurns Overflow = "drop_turns"
)

// Pooling is one of the choices below. The name of a choice that a later library adds converts to it.
type Pooling string

// The choices of [Pooling].
const (
	PoolingMean Pooling = "mean"
	PoolingCLS  Pooling = "cls"
	PoolingLast Pooling = "last"
)

// Precision is one of the choices below. The name of a choice that a later library adds converts to it.
type Precision string

// The choices of [Precision].
const (
	PrecisionFast  Precision = "fast"
	PrecisionExact Precision = "exact"
)

// Scoring is one of the choices below. The name of a choice that a later library adds converts to it.
type Scoring string

// The choices of [Scoring].
const (
	ScoringSoftmax Scoring = "softmax"
	ScoringSigmoid Scoring = "sigmoid"
	ScoringLogits  Scoring = "logits"
)

// SnapshotKind is one of the choices below. The name of a choice that a later library adds converts to it.
type SnapshotKind string

// The choices of [SnapshotKind].
const (
	SnapshotKindFull    SnapshotKind = "full"
	SnapshotKindCompact SnapshotKind = "compact"
)

// Speculate is one of the choices below. The name of a choice that a later library adds converts to it.
type Speculate string

// The choices of [Speculate].
const (
	SpeculateOff    Speculate = "off"
	SpeculateLookup Speculate = "lookup"
	SpeculateDraft  Speculate = "draft"
	SpeculateMtp    Speculate = "mtp"
	SpeculateAuto   Speculate = "auto"
)

// ThreadPriority is one of the choices below. The name of a choice that a later library adds converts to it.
type ThreadPriority string

// The choices of [ThreadPriority].
const (
	ThreadPriorityLow    ThreadPriority = "low"
	ThreadPriorityNormal ThreadPriority = "normal"
	ThreadPriorityHigh   ThreadPriority = "high"
)

// Weights is one of the choices below. The name of a choice that a later library adds converts to it.
type Weights string

// The choices of [Weights].
const (
	WeightsStored Weights = "stored"
	WeightsF32    Weights = "f32"
	WeightsF16    Weights = "f16"
	WeightsBF16   Weights = "bf16"
	WeightsQ8_0   Weights = "q8_0"
	WeightsQ6K    Weights = "q6_k"
	WeightsQ5KM   Weights = "q5_k_m"
	WeightsQ4KM   Weights = "q4_k_m"
	WeightsQ4_0   Weights = "q4_0"
)

// Workers is one of the choices below. The name of a choice that a later library adds converts to it.
type Workers string

// The choices of [Workers].
const (
	WorkersOwn  Workers = "own"
	WorkersHost Workers = "host"
)

// WithBackend sets backend. Where models run. Default: auto, which is a fast enough GPU if the model fits there, else
// the CPU.
func WithBackend(value Backend) RuntimeOption {
	return setting{"backend", value}
}

// WithAdapter sets adapter. The GPU, by its index in the list of adapters or by a part of its name. Default: the first
// in the list.
func WithAdapter(value string) RuntimeOption {
	return setting{"adapter", value}
}

// WithThreads sets threads.
//
// As [RuntimeOption]: CPU threads, counting a caller that helps. Default: the performance cores that the process may
// use.
//
// As [PlanOption]: The CPU threads to plan for. Default: the performance cores that the process may use.
func WithThreads(value int) interface {
	RuntimeOption
	PlanOption
} {
	return setting{"threads", value}
}

// WithDrive sets drive. What makes jobs advance. Default: background, or manual if the workers are the host's.
func WithDrive(value Drive) RuntimeOption {
	return setting{"drive", value}
}

// WithCPUKernels sets cpu_kernels. The tier of CPU kernels. Default: auto, the fastest that this CPU has.
func WithCPUKernels(value CPUKernels) RuntimeOption {
	return setting{"cpu_kernels", value}
}

// WithGPUKernels sets gpu_kernels. The GPU's features that kernels may use. Default: auto, all that work.
func WithGPUKernels(value GPUKernels) RuntimeOption {
	return setting{"gpu_kernels", value}
}

// WithCacheDir sets cache_dir. A folder that makes later starts quicker: it keeps weights as the CPU runs them, and a
// GPU's compiled kernels and speed. It is made if need be. Default: none.
func WithCacheDir(value string) RuntimeOption {
	return setting{"cache_dir", value}
}

// WithCacheLimit sets cache_limit. The most bytes of weights in cache_dir. Those that were used longest ago make way.
// Default: 16 GB.
func WithCacheLimit(value int) RuntimeOption {
	return setting{"cache_limit", value}
}

// WithGPUSliceUs sets gpu_slice_us. How long one submission to the GPU should take, in microseconds. Default, and at
// most: 100 ms.
func WithGPUSliceUs(value int) RuntimeOption {
	return setting{"gpu_slice_us", value}
}

// WithMemoryLimit sets memory_limit. The most bytes for weights, activations and caches. Idle sessions make way within
// it. Default: no limit.
func WithMemoryLimit(value int64) RuntimeOption {
	return setting{"memory_limit", value}
}

// WithWorkers sets workers. Whose threads do the work. Default: own.
func WithWorkers(value Workers) RuntimeOption {
	return setting{"workers", value}
}

// WithThreadPriority sets thread_priority. The priority of the runtime's own threads. Default: normal.
func WithThreadPriority(value ThreadPriority) RuntimeOption {
	return setting{"thread_priority", value}
}

// WithCPUs sets cpus. The logical CPUs that the runtime's own threads run on, such as "2-5,8". Default: the performance
// cores.
func WithCPUs(value string) RuntimeOption {
	return setting{"cpus", value}
}

// WithWeights sets weights. How weights are held in memory, converted while loading. Default: stored.
func WithWeights(value Weights) interface {
	ModelOption
	PlanOption
} {
	return setting{"weights", value}
}

// WithPrecision sets precision. Whether activations may be rounded for speed. Default: fast.
func WithPrecision(value Precision) interface {
	ModelOption
	PlanOption
} {
	return setting{"precision", value}
}

// WithKV sets kv. How the KV cache is held. Default: f16, or f32 when precision is exact.
func WithKV(value KV) interface {
	ModelOption
	PlanOption
} {
	return setting{"kv", value}
}

// WithGuards sets guards. Puts canaries between the activation slots, and so runs the model on the CPU. Default: false.
func WithGuards(value bool) interface {
	ModelOption
	PlanOption
} {
	return setting{"guards", value}
}

// WithPredictionHead sets prediction_head. Loads the model's prediction head, if it has one, for speculate = auto or
// mtp. Default: true.
func WithPredictionHead(value bool) interface {
	ModelOption
	PlanOption
} {
	return setting{"prediction_head", value}
}

// WithAssistant sets assistant. The folder or GGUF file of a model that was made to draft tokens for this one. Default:
// none.
func WithAssistant(value string) interface {
	ModelOption
	PlanOption
} {
	return setting{"assistant", value}
}

// WithSource sets source. The Source whose files the path names. Default: the file system.
func WithSource(value *Source) interface {
	ModelOption
	PlanOption
	LoRAOption
} {
	return setting{"source", value}
}

// WithPriority sets priority. Jobs with a higher one go first. Default: 0.
func WithPriority(value int) interface {
	ModelOption
	PlanOption
	JobOption
	SessionOption
	LoRAOption
	DecodeOption
	RestoreOption
	VerifyOption
	GenerateOption
	EmbedOption
	RerankOption
	ClassifyOption
	SpeakOption
	TranscribeOption
	ListenOption
} {
	return setting{"priority", value}
}

// WithChatTemplate sets chat_template. The Jinja text of a chat template, which supplies or replaces the model's.
// Default: the model's own.
func WithChatTemplate(value string) interface {
	ModelOption
	PlanOption
} {
	return setting{"chat_template", value}
}

// WithContext sets context.
//
// As [PlanOption]: The tokens of the session to plan for. Default: the model's own limit.
//
// As [SessionOption]: The most tokens that the session holds; memory is taken as it fills. Default: the model's own
// limit.
func WithContext(value int) interface {
	PlanOption
	SessionOption
} {
	return setting{"context", value}
}

// WithPrefixCache sets prefix_cache. Shares the cache of a common system prompt and tools with the model's other
// sessions. Default: true.
func WithPrefixCache(value bool) SessionOption {
	return setting{"prefix_cache", value}
}

// WithLoRA sets lora. The Lora that adapts the model for this session. Default: none.
func WithLoRA(value *LoRA) SessionOption {
	return setting{"lora", value}
}

// WithTrustGroup sets trust_group. Sessions with the same name here share the cache of any common prefix, and so can
// tell what the others were told. Default: none.
func WithTrustGroup(value string) SessionOption {
	return setting{"trust_group", value}
}

// WithMaxTokens sets max_tokens.
//
// As [SessionOption]: The most tokens to generate. Default: no limit but the context.
//
// As [TranscribeOption]: The most tokens for each 30 s of audio. Default: the model's limit.
func WithMaxTokens(value int) interface {
	SessionOption
	GenerateOption
	TranscribeOption
	ListenOption
} {
	return setting{"max_tokens", value}
}

// WithMaxReasoningTokens sets max_reasoning_tokens. The tokens after which reasoning is closed, so that the answer
// follows. Default: what leaves it a share.
func WithMaxReasoningTokens(value int) interface {
	SessionOption
	GenerateOption
} {
	return setting{"max_reasoning_tokens", value}
}

// WithStop sets stop. Texts that end the generation and are left out of it.
func WithStop(values ...string) interface {
	SessionOption
	GenerateOption
} {
	return setting{"stop", slices.Clone(values)}
}

// WithStopOnRepetition sets stop_on_repetition. Ends a generation that is stuck in a loop, with the reason repetition.
// Default: only if neither max_tokens nor ignore_eos is set, and not in text that a constraint holds.
func WithStopOnRepetition(value bool) interface {
	SessionOption
	GenerateOption
} {
	return setting{"stop_on_repetition", value}
}

// WithIgnoreEOS sets ignore_eos. Goes on past the model's end-of-sequence tokens. Default: false.
func WithIgnoreEOS(value bool) interface {
	SessionOption
	GenerateOption
} {
	return setting{"ignore_eos", value}
}

// WithLogprobs sets logprobs. Reports each token's log-probability, with this many of the likeliest tokens in its
// place. Default: none.
func WithLogprobs(value int) interface {
	SessionOption
	GenerateOption
} {
	return setting{"logprobs", value}
}

// WithTools sets tools. In a chat, a JSON list of the functions that the model may call.
//
// A string or a []byte is taken as JSON text, and any other value goes through encoding/json.
func WithTools(value any) interface {
	SessionOption
	GenerateOption
} {
	return setting{"tools", document(value)}
}

// WithToolChoice sets tool_choice. Whether the model calls a tool: auto, none, required, or the name of the one to
// call. Default: auto.
func WithToolChoice(value string) interface {
	SessionOption
	GenerateOption
} {
	return setting{"tool_choice", value}
}

// WithTemplateArgs sets template_args. In a chat, a JSON object of further variables for the template, such as
// {"enable_thinking": false}.
//
// A string or a []byte is taken as JSON text, and any other value goes through encoding/json.
func WithTemplateArgs(value any) interface {
	SessionOption
	GenerateOption
} {
	return setting{"template_args", document(value)}
}

// WithDate sets date. In a chat, the date that the template sees, as 2025-03-31 or 2025-03-31T18:30. Default: the local
// time at which the chat began.
func WithDate(value string) interface {
	SessionOption
	GenerateOption
} {
	return setting{"date", value}
}

// WithOverflow sets overflow. In a chat, what to do with messages that outgrow the context. Default: error.
func WithOverflow(value Overflow) interface {
	SessionOption
	GenerateOption
} {
	return setting{"overflow", value}
}

// WithSpeculate sets speculate. What guesses tokens, to give the same ones sooner. Default: auto.
func WithSpeculate(value Speculate) interface {
	SessionOption
	GenerateOption
} {
	return setting{"speculate", value}
}

// WithDraftModel sets draft_model. The Model that guesses, for speculate = auto or draft.
func WithDraftModel(value *Model) interface {
	SessionOption
	GenerateOption
} {
	return setting{"draft_model", value}
}

// WithDraftDepth sets draft_depth. The most guesses in a row. Default: 32 for lookup, 12 for draft, 4 for mtp.
func WithDraftDepth(value int) interface {
	SessionOption
	GenerateOption
} {
	return setting{"draft_depth", value}
}

// WithDraftBranches sets draft_branches. The most guesses for one position. A recurrent model takes one. Default: 3.
func WithDraftBranches(value int) interface {
	SessionOption
	GenerateOption
} {
	return setting{"draft_branches", value}
}

// WithDraftNodes sets draft_nodes. The most guesses in one step. Default: 32.
func WithDraftNodes(value int) interface {
	SessionOption
	GenerateOption
} {
	return setting{"draft_nodes", value}
}

// WithDraftAdaptive sets draft_adaptive. Verifies only the guesses that pay, by measured hits and times; false goes up
// to the limits. Default: true.
func WithDraftAdaptive(value bool) interface {
	SessionOption
	GenerateOption
} {
	return setting{"draft_adaptive", value}
}

// WithTemperature sets temperature. Divides the logits; 0 always picks the likeliest token. Default: the model's, or 1.
// If the model doesn't ask for sampling, it is 0 unless top_k, top_p, min_p or seed is set. Text that is sampled with
// none of the first three, nor a temperature, from you or the model gets temperature 0.7, top_k 40 and min_p 0.1.
func WithTemperature(value float64) interface {
	SessionOption
	SampleOption
	VerifyOption
	GenerateOption
	SpeakOption
} {
	return setting{"temperature", value}
}

// WithTopK sets top_k. Keeps the k likeliest tokens; 0 keeps all. Default: the model's, or 0.
func WithTopK(value int) interface {
	SessionOption
	SampleOption
	VerifyOption
	GenerateOption
	SpeakOption
} {
	return setting{"top_k", value}
}

// WithTopP sets top_p. Keeps the fewest likeliest tokens whose probabilities add up to this. Default: the model's, or
// 1.
func WithTopP(value float64) interface {
	SessionOption
	SampleOption
	VerifyOption
	GenerateOption
	SpeakOption
} {
	return setting{"top_p", value}
}

// WithMinP sets min_p. Keeps the tokens that are at least this share as likely as the likeliest. Default: the model's,
// or 0.
func WithMinP(value float64) interface {
	SessionOption
	SampleOption
	VerifyOption
	GenerateOption
	SpeakOption
} {
	return setting{"min_p", value}
}

// WithRepeatPenalty sets repeat_penalty. Divides a positive logit, and multiplies a negative one, if the session holds
// the token. A chat's system prompt and tools don't count. Default: the model's, or 1.
func WithRepeatPenalty(value float64) interface {
	SessionOption
	SampleOption
	VerifyOption
	GenerateOption
	SpeakOption
} {
	return setting{"repeat_penalty", value}
}

// WithFrequencyPenalty sets frequency_penalty. Subtracted from a token's logit for each time that this generation has
// made it. A call that picks tokens outside a generation counts the whole session. Default: 0.
func WithFrequencyPenalty(value float64) interface {
	SessionOption
	SampleOption
	VerifyOption
	GenerateOption
	SpeakOption
} {
	return setting{"frequency_penalty", value}
}

// WithPresencePenalty sets presence_penalty. Subtracted from a token's logit if this generation has made it, counted
// likewise. Default: 0.
func WithPresencePenalty(value float64) interface {
	SessionOption
	SampleOption
	VerifyOption
	GenerateOption
	SpeakOption
} {
	return setting{"presence_penalty", value}
}

// WithPenaltyWindow sets penalty_window. The penalties and DRY count only this many of the last tokens; 0 counts all.
// Default: 0.
func WithPenaltyWindow(value int) interface {
	SessionOption
	SampleOption
	VerifyOption
	GenerateOption
	SpeakOption
} {
	return setting{"penalty_window", value}
}

// WithDryMultiplier sets dry_multiplier. Turns on DRY: subtracted from the logit of a token that would extend a repeat
// of earlier tokens. 0.8 is usual. Default: 0.
func WithDryMultiplier(value float64) interface {
	SessionOption
	SampleOption
	VerifyOption
	GenerateOption
	SpeakOption
} {
	return setting{"dry_multiplier", value}
}

// WithDryBase sets dry_base. DRY's penalty grows by this factor with each further token of the repeat. Default: 1.75.
func WithDryBase(value float64) interface {
	SessionOption
	SampleOption
	VerifyOption
	GenerateOption
	SpeakOption
} {
	return setting{"dry_base", value}
}

// WithDryAllowedLength sets dry_allowed_length. The most tokens that may repeat without DRY's penalty. Default: 2.
func WithDryAllowedLength(value int) interface {
	SessionOption
	SampleOption
	VerifyOption
	GenerateOption
	SpeakOption
} {
	return setting{"dry_allowed_length", value}
}

// WithDrySequenceBreakers sets dry_sequence_breakers. Texts that a repeat can't reach across, for DRY. Default: a line
// break, a colon, a double quote and an asterisk.
func WithDrySequenceBreakers(values ...string) interface {
	SessionOption
	SampleOption
	VerifyOption
	GenerateOption
	SpeakOption
} {
	return setting{"dry_sequence_breakers", slices.Clone(values)}
}

// WithBannedTexts sets banned_texts. Texts that are never written: a token that would complete one is not picked.
func WithBannedTexts(values ...string) interface {
	SessionOption
	SampleOption
	VerifyOption
	GenerateOption
	SpeakOption
} {
	return setting{"banned_texts", slices.Clone(values)}
}

// WithLogitBias sets logit_bias. Numbers to add to logits, by token id, such as {"42": -100}.
//
// A string or a []byte is taken as JSON text, and any other value goes through encoding/json.
func WithLogitBias(value any) interface {
	SessionOption
	SampleOption
	VerifyOption
	GenerateOption
	SpeakOption
} {
	return setting{"logit_bias", document(value)}
}

// WithSeed sets seed. Makes sampling repeatable: a draw depends only on the seed and the position. Default: a random
// one.
func WithSeed(value int64) interface {
	SessionOption
	SampleOption
	VerifyOption
	GenerateOption
	SpeakOption
} {
	return setting{"seed", value}
}

// WithScale sets scale. Multiplies the LoRA adapter's effect. Default: 1.
func WithScale(value float64) LoRAOption {
	return setting{"scale", value}
}

// WithOutputs sets outputs. The rows whose logits and hidden state are kept. Default: last.
func WithOutputs(value Outputs) DecodeOption {
	return setting{"outputs", value}
}

// WithTrace sets trace. Also keeps each layer's output at the last position. Default: false.
func WithTrace(value bool) DecodeOption {
	return setting{"trace", value}
}

// WithKind sets kind. What it holds. Default: full.
func WithKind(value SnapshotKind) SnapshotOption {
	return setting{"kind", value}
}

// WithReplay sets replay. Accepts a snapshot of other weights, and runs its tokens again, or its messages if the
// tokenizer differs. Default: false.
func WithReplay(value bool) RestoreOption {
	return setting{"replay", value}
}

// WithAddSpecial sets add_special. Adds the tokens that the tokenizer puts around a text, such as BOS. Default: true.
func WithAddSpecial(value bool) TokenizeOption {
	return setting{"add_special", value}
}

// WithParseSpecial sets parse_special.
//
// As [TokenizeOption]: Turns the spelling of a control token into that token. Default: false, so that it stays text.
//
// As [EmbedOption]: Turns the spelling of a control token in a text into that token. Default: false, so that it stays
// text.
func WithParseSpecial(value bool) interface {
	TokenizeOption
	EmbedOption
	RerankOption
	ClassifyOption
} {
	return setting{"parse_special", value}
}

// WithSkipSpecial sets skip_special. Leaves out control tokens. Default: false.
func WithSkipSpecial(value bool) DetokenizeOption {
	return setting{"skip_special", value}
}

// WithJSONSchema sets json_schema. A JSON Schema that the answer must satisfy.
//
// A string or a []byte is taken as JSON text, and any other value goes through encoding/json.
func WithJSONSchema(value any) GenerateOption {
	return setting{"json_schema", document(value)}
}

// WithRegex sets regex. A regular expression that the whole answer must match.
func WithRegex(value string) GenerateOption {
	return setting{"regex", value}
}

// WithGrammar sets grammar. A grammar, in GBNF or in Lark's syntax, that the answer must follow.
func WithGrammar(value string) GenerateOption {
	return setting{"grammar", value}
}

// WithChoices sets choices. Texts to score as the answer, in place of generating one.
func WithChoices(values ...string) GenerateOption {
	return setting{"choices", slices.Clone(values)}
}

// WithReply sets reply. In a chat, whether the model answers; false only runs the messages, ready for forking. Default:
// true.
func WithReply(value bool) GenerateOption {
	return setting{"reply", value}
}

// WithContinueReply sets continue_reply. In a chat, takes the last message for the assistant's unfinished reply, and
// goes on with it. Default: false.
func WithContinueReply(value bool) GenerateOption {
	return setting{"continue_reply", value}
}

// WithResume sets resume. Goes on with the session's last generation, under the options that it had, bar speculation.
// Default: false.
func WithResume(value bool) GenerateOption {
	return setting{"resume", value}
}

// WithPromptName sets prompt_name.
//
// As [EmbedOption]: The name of one of the model's prompts, to put before each text; empty for none. Default: the
// model's.
//
// As [RerankOption]: The name of one of the model's prompts, to put before the query or to instruct a decoder; empty
// for none. Default: the model's.
func WithPromptName(value string) interface {
	EmbedOption
	RerankOption
} {
	return setting{"prompt_name", value}
}

// WithNormalize sets normalize. Scales each vector to length 1. Default: the model's, or false.
func WithNormalize(value bool) EmbedOption {
	return setting{"normalize", value}
}

// WithPooling sets pooling. How token vectors become one vector. Default: the model's; else mean, or last for a
// decoder. A classifier has no default.
func WithPooling(value Pooling) EmbedOption {
	return setting{"pooling", value}
}

// WithDimensions sets dimensions. Keeps only this many leading dimensions, before normalising. Default: all.
func WithDimensions(value int) EmbedOption {
	return setting{"dimensions", value}
}

// WithTruncate sets truncate.
//
// As [EmbedOption]: For a text beyond the model's limit: 1 cuts it, as sentence-transformers does, and 0 refuses it.
// Default: neither, so that all of it is run, in windows that count by their length.
//
// As [RerankOption]: For a pair beyond the model's limit: 1 cuts it, its longer text first, and 0 refuses it. Default:
// neither, so that all of it is run, in overlapping windows of which the best counts.
//
// As [ClassifyOption]: For a text beyond the model's limit: 1 cuts it, and 0 refuses it. Default: neither, so that all
// of it is run, in windows.
func WithTruncate(value bool) interface {
	EmbedOption
	RerankOption
	ClassifyOption
} {
	return setting{"truncate", value}
}

// WithScoring sets scoring. How a text's logits become scores. Not for a token classifier. Default: by the model's
// `problem_type`.
func WithScoring(value Scoring) ClassifyOption {
	return setting{"scoring", value}
}

// WithMaxLabels sets max_labels. Gives only this many of a text's labels, the best. Not for a token classifier.
// Default: all.
func WithMaxLabels(value int) ClassifyOption {
	return setting{"max_labels", value}
}

// WithAggregation sets aggregation. How a word's tokens decide its label. Only for a token classifier. Default: first.
func WithAggregation(value Aggregation) ClassifyOption {
	return setting{"aggregation", value}
}

// WithSpeaker sets speaker. The name of one of the model's preset speakers. Default: none.
func WithSpeaker(value string) SpeakOption {
	return setting{"speaker", value}
}

// WithSpeakerEmbedding sets speaker_embedding. In place of a preset, a speaker's embedding: a JSON list of hidden_size
// numbers.
//
// A string or a []byte is taken as JSON text, and any other value goes through encoding/json.
func WithSpeakerEmbedding(value any) SpeakOption {
	return setting{"speaker_embedding", document(value)}
}

// WithLanguage sets language.
//
// As [SpeakOption]: The name of one of the model's languages, such as english. Default: auto.
//
// As [TranscribeOption]: The language that is spoken, as a code such as en or a name such as english. With auto it is
// detected. Default: the one that the model's files name, or else auto.
func WithLanguage(value string) interface {
	SpeakOption
	TranscribeOption
	ListenOption
} {
	return setting{"language", value}
}

// WithInstructions sets instructions. How to speak, in plain words, for a model that was trained to follow them.
// Default: none.
func WithInstructions(value string) SpeakOption {
	return setting{"instructions", value}
}

// WithWholeText sets whole_text. Gives the model all of the text before its first frame; false gives it a token with
// each frame. Default: the model's way.
func WithWholeText(value bool) SpeakOption {
	return setting{"whole_text", value}
}

// WithMaxFrames sets max_frames. The most frames to make. Default: the model's limit, or else the context's.
func WithMaxFrames(value int) SpeakOption {
	return setting{"max_frames", value}
}

// WithChunkFrames sets chunk_frames. The frames that are turned into audio at a time. More take a little less work, and
// come later. Default: 1.
func WithChunkFrames(value int) SpeakOption {
	return setting{"chunk_frames", value}
}

// WithPredictorTemperature sets predictor_temperature. The temperature for a frame's other codes. Default: 0 if
// temperature is set to 0, or else the model's.
func WithPredictorTemperature(value float64) SpeakOption {
	return setting{"predictor_temperature", value}
}

// WithPredictorTopK sets predictor_top_k. The top_k for a frame's other codes. Default: the model's.
func WithPredictorTopK(value int) SpeakOption {
	return setting{"predictor_top_k", value}
}

// WithPredictorTopP sets predictor_top_p. The top_p for a frame's other codes. Default: the model's.
func WithPredictorTopP(value float64) SpeakOption {
	return setting{"predictor_top_p", value}
}

// WithPrompt sets prompt. Names and other words to expect, as plain text. Default: none.
func WithPrompt(value string) interface {
	TranscribeOption
	ListenOption
} {
	return setting{"prompt", value}
}

// WithTimestamps sets timestamps. Cuts the text into segments with their times. Default: true for audio beyond 30 s, or
// else the model's way.
func WithTimestamps(value bool) interface {
	TranscribeOption
	ListenOption
} {
	return setting{"timestamps", value}
}

// WithTranslate sets translate. Writes English, whatever language is spoken. Default: the model's way, which is mostly
// 0.
func WithTranslate(value bool) interface {
	TranscribeOption
	ListenOption
} {
	return setting{"translate", value}
}

// WithSkipSilence sets skip_silence. Gives no words where there is only silence or noise. Default: true.
func WithSkipSilence(value bool) interface {
	TranscribeOption
	ListenOption
} {
	return setting{"skip_silence", value}
}

// WithPaddingMs sets padding_ms. The most silence that the model hears after the audio. Less is quicker for a short
// clip, and can change the words. Default: as much as fills the model's 30 s.
func WithPaddingMs(value int) interface {
	TranscribeOption
	ListenOption
} {
	return setting{"padding_ms", value}
}

// WithChannels sets channels. How many channels the samples have, interleaved. They are averaged. Default: 1.
func WithChannels(value int) interface {
	TranscribeOption
	ListenOption
} {
	return setting{"channels", value}
}

// WithTranscriber sets transcriber. The Model that turns each utterance into a line of text. Default: none.
func WithTranscriber(value *Model) ListenOption {
	return setting{"transcriber", value}
}

// WithSpeechThreshold sets speech_threshold. Speech starts when its probability reaches this, and pauses 0.15 below it.
// Default: 0.5.
func WithSpeechThreshold(value float64) ListenOption {
	return setting{"speech_threshold", value}
}

// WithPauseMs sets pause_ms. Speech has stopped after a pause this long. Default: 500.
func WithPauseMs(value int) ListenOption {
	return setting{"pause_ms", value}
}
