using System;
using System.Threading;
using System.Threading.Tasks;
using Inlay.Native;
using static Inlay.Native.NativeMethods;

namespace Inlay
{
    /// <summary>Audio that is being transcribed. Await it, or poll it each frame. Disposing it cancels it.</summary>
    /// <remarks>
    /// A token that is given to any member cancels the transcription, and that member then throws
    /// <see cref="OperationCanceledException"/>.
    /// </remarks>
    public sealed class Transcription : IDisposable
    {
        private readonly Job job;
        private readonly TextStream text;

        internal unsafe Transcription(Job job)
        {
            this.job = job;
            il_job id = job.Handle;
            text = new(job, (items, room, length, error) => il_job_read_text(id, items, room, length, error));
        }

        /// <inheritdoc cref="Generation.IsDone"/>
        public bool IsDone => job.HasEnded;

        /// <summary>How much of the audio has been heard, from 0 to 1.</summary>
        public float Progress => job.Progress;

        /// <summary>All of the words so far, whether read or not. They come for 30 s of audio at a time.</summary>
        public string Text => text.Whole();

        /// <summary>Takes the words that are new. If there are none it gives "", and allocates nothing.</summary>
        public string ReadText() => text.TakeNew();

        /// <summary>
        /// Gives the result once it has ended, as a JSON object with the <c>language</c>, and <c>segments</c> with
        /// their times.
        /// </summary>
        public string GetResultJson() => job.GetResultJson();

        /// <summary>Waits until it has ended, and tells how it went.</summary>
        public Summary Wait(CancellationToken cancellationToken = default) => job.WaitForSummary(cancellationToken);

        /// <inheritdoc cref="Wait"/>
        public Task<Summary> WaitAsync(
            IProgress<float>? progress = null, CancellationToken cancellationToken = default) =>
            new Waiter<Summary>(job, () => IsDone, () => Wait(cancellationToken), progress, cancellationToken).Start();

        /// <summary>Holds it where it is until <see cref="Resume"/>, while others go on.</summary>
        public void Pause() => job.Pause();

        /// <summary>Undoes any number of calls to <see cref="Pause"/>.</summary>
        public void Resume() => job.Resume();

        /// <summary>
        /// Ends it with <see cref="FinishReason.Cancelled"/>, unless it has ended. What has come can still be read.
        /// </summary>
        public void Cancel() => job.Cancel();

        /// <summary>Cancels it, and drops its output.</summary>
        public void Dispose() => job.Dispose();
    }
}
