using System;
using System.Threading;
using Inlay.Native;
using static Inlay.Native.NativeMethods;

namespace Inlay
{
    /// <summary>
    /// A voice detector that hears audio as it is pushed. Poll it each frame. Disposing it cancels it.
    /// </summary>
    public sealed unsafe class Listening : IDisposable
    {
        private readonly Job job;
        private readonly Filler<float> readTimes;
        private readonly Filler<byte> readText;

        internal Listening(Job job)
        {
            this.job = job;
            il_job id = job.Handle;
            readTimes = (items, room, length, error) => il_job_read_floats(id, items, room, length, error);
            readText = (items, room, length, error) => il_job_read_text(id, items, room, length, error);
        }

        /// <inheritdoc cref="Generation.IsDone"/>
        public bool IsDone => job.HasEnded;

        /// <summary>
        /// Copies more samples from -1 to 1. It throws <see cref="Status.Busy"/> if more than 30 s would wait.
        /// </summary>
        public void Push(float[] samples) => Push(samples, Argument.NotNull(samples, nameof(samples)).Length);

        /// <summary>The same, for the first <paramref name="count"/> of a buffer that is used again.</summary>
        public void Push(float[] samples, int count)
        {
            if (count < 0 || count > Argument.NotNull(samples, nameof(samples)).Length)
            {
                throw new ArgumentOutOfRangeException(nameof(count), count, "It is outside the array.");
            }
            il_error error;
            fixed (float* start = samples)
            {
                job.Check(il_job_push_audio(job.Handle, start, (nuint)count, 0, &error), &error);
            }
        }

        /// <summary>Says that no more audio will come. It ends once it has heard what it has.</summary>
        public void End()
        {
            il_error error;
            job.Check(il_job_push_audio(job.Handle, null, 0, 1, &error), &error);
        }

        /// <summary>
        /// Takes the times that are new, in seconds from the first sample. Over the whole job they say when speech
        /// started, when it stopped, when it started again, and so on.
        /// </summary>
        public float[] ReadTimes() => job.Drain(readTimes);

        /// <summary>
        /// Takes the lines that are new: one for each utterance under <see cref="ListenOptions.Transcriber"/>, which
        /// is empty if that had no words.
        /// </summary>
        public string ReadText() => job.DrainText(readText);

        /// <summary>After <see cref="End"/>, waits until it has heard everything.</summary>
        public void Wait(CancellationToken cancellationToken = default) => job.Wait(cancellationToken);

        /// <summary>Cancels it, and drops its output.</summary>
        public void Dispose() => job.Dispose();
    }
}
