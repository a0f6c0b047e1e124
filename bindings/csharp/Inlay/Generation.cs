using System;
using System.Threading;
using System.Threading.Tasks;
using Inlay.Native;
using static Inlay.Native.NativeMethods;

namespace Inlay
{
    /// <summary>
    /// An answer that is being generated. Stream it, await it, or poll it each frame. Disposing it cancels it, and the
    /// session keeps the tokens that have come.
    /// </summary>
    /// <remarks>
    /// A token that is given to any member cancels the generation, and that member then throws
    /// <see cref="OperationCanceledException"/>. Only one reader should stream it.
    /// </remarks>
    public sealed unsafe partial class Generation : IDisposable
    {
        private readonly Job job;
        private readonly TextStream text;
        private readonly TextStream reasoning;
        private readonly Filler<int> readTokens;
        private readonly Filler<float> readFloats;
        private int announced;

        internal Generation(Job job)
        {
            this.job = job;
            il_job id = job.Handle;
            text = new(job, (items, room, length, error) => il_job_read_text(id, items, room, length, error));
            reasoning = new(job, (items, room, length, error) => il_job_read_reasoning(id, items, room, length, error));
            readTokens = (items, room, length, error) => il_job_read_tokens(id, items, room, length, error);
            readFloats = (items, room, length, error) => il_job_read_floats(id, items, room, length, error);
        }

        /// <summary>
        /// Whether it has ended, also by an error or by being disposed. Ask before reading, so that the last words
        /// aren't missed. <see cref="Wait"/> then returns at once, or throws the error.
        /// </summary>
        public bool IsDone => job.HasEnded;

        /// <summary>How much of the prompt has been run, from 0 to 1.</summary>
        public float Progress => job.Progress;

        /// <summary>All of the answer so far, whether read or not, without reasoning and tool calls.</summary>
        public string Text => text.Whole();

        /// <summary>All that a thinking model has written before its answer, whether read or not.</summary>
        public string Reasoning => reasoning.Whole();

        /// <summary>Takes the text that is new. If there is none it gives "", and allocates nothing.</summary>
        public string ReadText() => text.TakeNew();

        /// <summary>Takes the reasoning that is new, as <see cref="ReadText"/> does.</summary>
        public string ReadReasoning() => reasoning.TakeNew();

        /// <summary>Takes the tokens that are new, those of EOS and stop strings included.</summary>
        public int[] ReadTokens() => job.Drain(readTokens);

        /// <summary>
        /// Takes the log-probabilities that are new: each token's under <see cref="GenerateOptions.Logprobs"/>, or
        /// that of each of the <see cref="GenerateOptions.Choices"/>.
        /// </summary>
        public float[] ReadLogprobs() => job.Drain(readFloats);

        /// <summary>
        /// Gives the result once it has ended, as a JSON object with <c>tool_calls</c> among its keys.
        /// </summary>
        public string GetResultJson() => job.GetResultJson();

        /// <summary>Gives the model's calls of tools, once it has ended.</summary>
        public ToolCall[] GetToolCalls() => ToolCall.ReadAll(job);

        /// <summary>Waits until it has ended, and tells how it went.</summary>
        public Summary Wait(CancellationToken cancellationToken = default) => job.WaitForSummary(cancellationToken);

        /// <inheritdoc cref="Wait"/>
        public Task<Summary> WaitAsync(
            IProgress<float>? progress = null, CancellationToken cancellationToken = default) =>
            new Waiter<Summary>(job, () => IsDone, () => Wait(cancellationToken), progress, cancellationToken).Start();

        /// <summary>
        /// Waits until text or reasoning has come since this last returned. Returns false when it has ended instead.
        /// </summary>
        public bool WaitToRead(CancellationToken cancellationToken = default)
        {
            job.WaitUntil(HasNews, cancellationToken);
            return Announce(cancellationToken);
        }

        /// <inheritdoc cref="WaitToRead"/>
        public Task<bool> WaitToReadAsync(CancellationToken cancellationToken = default) => new Waiter<bool>(
            job, () => IsDone || HasNews(), () => Announce(cancellationToken), null, cancellationToken).Start();

        /// <summary>
        /// Holds it where it is until <see cref="Resume"/>, while others go on. Its session stays busy.
        /// </summary>
        public void Pause() => job.Pause();

        /// <summary>Undoes any number of calls to <see cref="Pause"/>.</summary>
        public void Resume() => job.Resume();

        /// <summary>
        /// Ends it with <see cref="FinishReason.Cancelled"/>, unless it has ended. That is no error, and what has come
        /// can still be read. The session is free once this returns.
        /// </summary>
        public void Cancel() => job.Cancel();

        /// <summary>Cancels it, and drops its output.</summary>
        public void Dispose() => job.Dispose();

        private bool HasNews() => text.Length + reasoning.Length > announced;

        /// <summary>Call it when the generation has ended or has news.</summary>
        private bool Announce(CancellationToken cancellation)
        {
            int before = announced;
            announced = text.Length + reasoning.Length;
            if (announced == before || cancellation.IsCancellationRequested)
            {
                // It has ended, or ends now, so this only throws what there is to throw.
                Wait(cancellation);
            }
            return announced > before;
        }
    }
}
