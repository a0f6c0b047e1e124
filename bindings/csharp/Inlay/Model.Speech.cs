using System.Threading;
using System.Threading.Tasks;
using static Inlay.Native.NativeMethods;

namespace Inlay
{
    public sealed unsafe partial class Model
    {
        /// <summary>
        /// Gives a text as mono samples from -1 to 1, at <see cref="ModelInfo.SampleRate"/>. Reaching
        /// <see cref="SpeakOptions.MaxFrames"/> or the end of the context is no error: <see cref="StartSpeaking"/>
        /// tells why it ended.
        /// </summary>
        public float[] Speak(
            string text, SpeakOptions? options = null, CancellationToken cancellationToken = default) =>
            Speaking(text, options, cancellationToken).Run(cancellationToken);

        /// <inheritdoc cref="Speak"/>
        public Task<float[]> SpeakAsync(
            string text, SpeakOptions? options = null, CancellationToken cancellationToken = default) =>
            Speaking(text, options, cancellationToken).RunAsync(null, cancellationToken);

        /// <summary>Starts to speak a text, whose samples can be read as they come.</summary>
        public Speech StartSpeaking(string text, SpeakOptions? options = null) =>
            new(Job.Start(this, options, SpeechStarter(text)));

        private Operation<float[]> Speaking(string text, SpeakOptions? options, CancellationToken cancellation) =>
            new(this, options, SpeechStarter(text), job =>
            {
                // This throws if the token has cut it short.
                job.WaitForSummary(cancellation);
                return job.Drain<float>((items, room, length, error) =>
                    il_job_read_floats(job.Handle, items, room, length, error));
            });

        private JobStarter SpeechStarter(string text)
        {
            byte[] bytes = Utf8.Text(text, nameof(text));
            return Job.With(bytes, (start, native, job, error) =>
                il_speak(Handle, start, (nuint)bytes.Length, native, job, error));
        }
    }
}
