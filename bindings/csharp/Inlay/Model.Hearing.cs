using System.Threading;
using System.Threading.Tasks;
using static Inlay.Native.NativeMethods;

namespace Inlay
{
    public sealed unsafe partial class Model
    {
        /// <summary>
        /// Gives the words in samples from -1 to 1, of which a channel has <paramref name="sampleRate"/> in a second.
        /// Silence and noise give "".
        /// </summary>
        public string Transcribe(
            float[] samples,
            int sampleRate,
            TranscribeOptions? options = null,
            CancellationToken cancellationToken = default) =>
            Transcribing(samples, sampleRate, options, cancellationToken).Run(cancellationToken);

        /// <inheritdoc cref="Transcribe"/>
        public Task<string> TranscribeAsync(
            float[] samples,
            int sampleRate,
            TranscribeOptions? options = null,
            CancellationToken cancellationToken = default) =>
            Transcribing(samples, sampleRate, options, cancellationToken).RunAsync(null, cancellationToken);

        /// <summary>Copies the samples and starts to transcribe them. The words can be read as they come.</summary>
        public Transcription StartTranscribing(float[] samples, int sampleRate, TranscribeOptions? options = null) =>
            new(Job.Start(this, options, TranscriptionStarter(samples, sampleRate)));

        /// <summary>For a voice detector: starts to hear the audio that will be pushed.</summary>
        public Listening StartListening(int sampleRate, ListenOptions? options = null)
        {
            uint rate = (uint)Argument.NotNegative(sampleRate, nameof(sampleRate));
            return new(Job.Start(this, options, (native, job, error) => il_listen(Handle, rate, native, job, error)));
        }

        private Operation<string> Transcribing(
            float[] samples, int sampleRate, TranscribeOptions? options, CancellationToken cancellation) =>
            new(this, options, TranscriptionStarter(samples, sampleRate), job =>
            {
                // This throws if the token has cut it short.
                job.WaitForSummary(cancellation);
                return job.DrainText((items, room, length, error) =>
                    il_job_read_text(job.Handle, items, room, length, error));
            });

        private JobStarter TranscriptionStarter(float[] samples, int sampleRate)
        {
            Argument.NotNull(samples, nameof(samples));
            uint rate = (uint)Argument.NotNegative(sampleRate, nameof(sampleRate));
            return (native, job, error) =>
            {
                fixed (float* start = samples)
                {
                    return il_transcribe(Handle, start, (nuint)samples.Length, rate, native, job, error);
                }
            };
        }
    }
}
