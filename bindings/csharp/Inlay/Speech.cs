#if NETSTANDARD2_1_OR_GREATER || NETCOREAPP3_0_OR_GREATER || UNITY_2021_2_OR_NEWER
#define HAS_ASYNC_STREAMS
#endif

using System;
using System.Collections.Generic;
#if HAS_ASYNC_STREAMS
using System.Runtime.CompilerServices;
#endif
using System.Threading;
using System.Threading.Tasks;
using Inlay.Native;
using static Inlay.Native.NativeMethods;

namespace Inlay
{
    /// <summary>
    /// A text that is being spoken. Stream it, await it, or poll it each frame. Disposing it cancels it.
    /// </summary>
    /// <remarks>
    /// A token that is given to any member cancels the speech, and that member then throws
    /// <see cref="OperationCanceledException"/>. Only one reader should stream it.
    /// </remarks>
    public sealed class Speech : IDisposable
    {
        /// <summary>The samples that were taken from the library in looking for news.</summary>
        private readonly List<float> unread = new();
        private readonly Job job;
        private readonly Filler<float> readSamples;
        private readonly Filler<int> readCodes;
        private long taken;
        private long announced;

        internal unsafe Speech(Job job)
        {
            this.job = job;
            il_job id = job.Handle;
            readSamples = (items, room, length, error) => il_job_read_floats(id, items, room, length, error);
            readCodes = (items, room, length, error) => il_job_read_tokens(id, items, room, length, error);
        }

        /// <summary>
        /// Whether it has ended, also by an error or by being disposed. Ask before reading, so that the last samples
        /// aren't missed. <see cref="Wait"/> then returns at once, or throws the error.
        /// </summary>
        public bool IsDone => job.HasEnded;

        /// <summary>
        /// Takes the samples that are new: mono, from -1 to 1, at <see cref="ModelInfo.SampleRate"/>. If there are
        /// none it allocates nothing.
        /// </summary>
        public float[] ReadSamples()
        {
            lock (unread)
            {
                taken = CountSamples();
                float[] samples = unread.Count == 0 ? Array.Empty<float>() : unread.ToArray();
                unread.Clear();
                return samples;
            }
        }

        /// <summary>Takes the codes of the frames that are new, end to end.</summary>
        public int[] ReadCodes() => job.Drain(readCodes);

        /// <summary>Gives the result once it has ended, as a JSON object with <c>seed</c> among its keys.</summary>
        public string GetResultJson() => job.GetResultJson();

        /// <summary>
        /// Waits until it has ended, and tells how it went. <see cref="Summary.GeneratedTokens"/> counts frames.
        /// </summary>
        public Summary Wait(CancellationToken cancellationToken = default) => job.WaitForSummary(cancellationToken);

        /// <inheritdoc cref="Wait"/>
        public Task<Summary> WaitAsync(CancellationToken cancellationToken = default) =>
            new Waiter<Summary>(job, () => IsDone, () => Wait(cancellationToken), null, cancellationToken).Start();

        /// <summary>
        /// Waits until samples have come since this last returned. Returns false when it has ended instead.
        /// </summary>
        public bool WaitToRead(CancellationToken cancellationToken = default)
        {
            job.WaitUntil(HasNews, cancellationToken);
            return Announce(cancellationToken);
        }

        /// <inheritdoc cref="WaitToRead"/>
        public Task<bool> WaitToReadAsync(CancellationToken cancellationToken = default) => new Waiter<bool>(
            job, () => IsDone || HasNews(), () => Announce(cancellationToken), null, cancellationToken).Start();

#if HAS_ASYNC_STREAMS
        /// <summary>Gives the samples in pieces as they come, for <c>await foreach</c>.</summary>
        public async IAsyncEnumerable<float[]> StreamSamplesAsync(
            [EnumeratorCancellation] CancellationToken cancellationToken = default)
        {
            // Leaving the caller's context would take each piece from a game's thread to the pool and back.
            while (await WaitToReadAsync(cancellationToken).ConfigureAwait(job.Owner.Watcher.IsManual))
            {
                if (ReadSamples() is { Length: > 0 } piece)
                {
                    yield return piece;
                }
            }
        }
#endif

        /// <summary>Holds it where it is until <see cref="Resume"/>, while others go on.</summary>
        public void Pause() => job.Pause();

        /// <summary>Undoes any number of calls to <see cref="Pause"/>.</summary>
        public void Resume() => job.Resume();

        /// <summary>
        /// Ends it with <see cref="FinishReason.Cancelled"/>, unless it has ended. That is no error, and what has come
        /// can still be read.
        /// </summary>
        public void Cancel() => job.Cancel();

        /// <summary>Cancels it, and drops its output.</summary>
        public void Dispose() => job.Dispose();

        /// <summary>Counts all that have come, whether read or not.</summary>
        private long CountSamples()
        {
            lock (unread)
            {
                unread.AddRange(job.Drain(readSamples));
                return taken + unread.Count;
            }
        }

        private bool HasNews() => CountSamples() > announced;

        /// <summary>Call it when the speech has ended or has news.</summary>
        private bool Announce(CancellationToken cancellation)
        {
            long before = announced;
            announced = CountSamples();
            if (announced == before || cancellation.IsCancellationRequested)
            {
                // It has ended, or ends now, so this only throws what there is to throw.
                Wait(cancellation);
            }
            return announced > before;
        }
    }
}
