using System;
using Inlay.Native;
using static Inlay.Native.NativeMethods;

namespace Inlay
{
    /// <summary>Why a generation ended. A later library may give a value that has no name here.</summary>
    public enum FinishReason
    {
        /// <summary>The model ended it. Only then is a constrained answer whole.</summary>
        Eos = IL_FINISH_EOS,

        /// <summary>One of <see cref="GenerateOptions.Stop"/> came up.</summary>
        Stop = IL_FINISH_STOP,

        /// <summary>It reached <see cref="GenerateOptions.MaxTokens"/>, or no reply was asked for.</summary>
        Length = IL_FINISH_LENGTH,

        /// <summary>The session is full.</summary>
        ContextFull = IL_FINISH_CONTEXT_FULL,

        /// <summary>It was cancelled.</summary>
        Cancelled = IL_FINISH_CANCELLED,

        /// <summary>It was stuck in a loop, and <see cref="GenerateOptions.StopOnRepetition"/> ended it.</summary>
        Repetition = IL_FINISH_REPETITION,
    }

    /// <summary>How a generation went.</summary>
    public sealed class Summary
    {
        private readonly il_summary summary;

        internal Summary(il_summary summary) => this.summary = summary;

        /// <summary>Why it ended.</summary>
        public FinishReason FinishReason => (FinishReason)summary.finish_reason;

        /// <summary>The tokens that it generated from.</summary>
        public int PromptTokens => summary.prompt_tokens;

        /// <summary>Those of them that the session had already run.</summary>
        public int ReusedTokens => summary.reused_tokens;

        /// <summary>The tokens that it generated.</summary>
        public int GeneratedTokens => summary.generated_tokens;

        /// <summary>The guesses that <see cref="GenerateOptions.Speculate"/> had it verify.</summary>
        public int DraftedTokens => summary.drafted_tokens;

        /// <summary>Those of them that were right, and are among the generated tokens.</summary>
        public int AcceptedTokens => summary.accepted_tokens;

        /// <summary>From its start until the prompt had been run.</summary>
        public TimeSpan PromptTime => FromMilliseconds(summary.prompt_ms);

        /// <summary>From then until its end.</summary>
        public TimeSpan GenerationTime => FromMilliseconds(summary.generation_ms);

        // TimeSpan's own rounds to whole milliseconds on Mono.
        private static TimeSpan FromMilliseconds(double time) => new((long)(time * TimeSpan.TicksPerMillisecond));
    }
}
