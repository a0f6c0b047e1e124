using System;
using System.Threading;
using System.Threading.Tasks;
using Inlay.Native;
using static Inlay.Native.NativeMethods;

namespace Inlay
{
    /// <summary>
    /// A sequence of tokens, with its cache and its chat transcript. It runs one job at a time, and a second fails with
    /// <see cref="Status.Busy"/>. Reading, forking and taking a snapshot work during a job too.
    /// </summary>
    public sealed unsafe partial class Session : NativeObject
    {
        private readonly int hiddenSize;

        internal Session(Runtime owner, il_session session, int hiddenSize) : base(owner, session.id) =>
            this.hiddenSize = hiddenSize;

        private il_session Handle => new() { id = Id };

        /// <summary>Adds a message of the user's to the transcript, and starts to answer it.</summary>
        public Generation Say(string text, GenerateOptions? options = null) =>
            Say(new Message("user", Argument.NotNull(text, nameof(text))), options);

        /// <summary>
        /// Adds a message to the transcript, and starts to answer it. A "system" message sets the persona, or later
        /// tells it what has happened: set <see cref="GenerateOptions.Reply"/> to false, and dispose of the generation
        /// whenever you like.
        /// </summary>
        public Generation Say(Message message, GenerateOptions? options = null)
        {
            byte[] role = Utf8.Name(Argument.NotNull(message, nameof(message)).Role, nameof(message));
            byte[] content = Utf8.Text(message.Content, nameof(message));
            return Start(options, (native, job, error) =>
            {
                fixed (byte* speaker = role, text = content)
                {
                    return il_say(Handle, speaker, text, (nuint)content.Length, native, job, error);
                }
            });
        }

        /// <summary>Replaces the transcript, and starts to answer it. Only tokens that are new are run.</summary>
        public Generation Chat(Transcript transcript, GenerateOptions? options = null)
        {
            byte[] json = Transcript.Encode(transcript);
            return Start(options, Job.With(json, (text, native, job, error) =>
                il_chat(Handle, text, (nuint)json.Length, native, job, error)));
        }

        /// <summary>Starts to continue the session's tokens, without a template.</summary>
        public Generation Generate(GenerateOptions? options = null) =>
            Start(options, (native, job, error) => il_generate(Handle, native, job, error));

        /// <summary>
        /// Makes a new session with the same state. The two share memory, and neither affects the other.
        /// </summary>
        public Session Fork(SessionOptions? options = null)
        {
            using var native = new NativeOptions(options);
            il_error error;
            il_session fork;
            Check(il_session_fork(Handle, native.Handle, &fork, &error), &error);
            return new Session(Owner, fork, hiddenSize);
        }

        /// <summary>Captures the state, with that of a running generation. It shares memory, and so is cheap.</summary>
        public Snapshot TakeSnapshot(SnapshotOptions? options = null)
        {
            using var native = new NativeOptions(options);
            il_error error;
            il_snapshot snapshot;
            Check(il_kv_snapshot(Handle, native.Handle, &snapshot, &error), &error);
            return new Snapshot(Owner, snapshot);
        }

        /// <summary>
        /// Takes on the state of a snapshot. If this fails or is cancelled, the session is as it was.
        /// </summary>
        public void Restore(
            Snapshot snapshot, RestoreOptions? options = null, CancellationToken cancellationToken = default) =>
            Restoring(snapshot, options).Run(cancellationToken);

        /// <inheritdoc cref="Restore"/>
        public Task RestoreAsync(
            Snapshot snapshot,
            RestoreOptions? options = null,
            IProgress<float>? progress = null,
            CancellationToken cancellationToken = default) =>
            Restoring(snapshot, options).RunAsync(progress, cancellationToken);

        /// <summary>Keeps the first tokens, and the messages that are all within them. 0 resets it.</summary>
        public void Rewind(int length, JobOptions? options = null, CancellationToken cancellationToken = default) =>
            Rewinding(length, options).Run(cancellationToken);

        /// <inheritdoc cref="Rewind"/>
        public Task RewindAsync(
            int length,
            JobOptions? options = null,
            IProgress<float>? progress = null,
            CancellationToken cancellationToken = default) =>
            Rewinding(length, options).RunAsync(progress, cancellationToken);

        private protected override void Release(bool isFinalizing) => _ = il_session_release(Handle, null);

        private Generation Start(GenerateOptions? options, JobStarter start) => new(Job.Start(this, options, start));

        private Operation<bool> Restoring(Snapshot snapshot, RestoreOptions? options)
        {
            Argument.NotNull(snapshot, nameof(snapshot));
            return Operation.Of(this, options, (native, job, error) =>
            {
                int status = il_kv_restore_async(Handle, new() { id = snapshot.LiveId() }, native, job, error);
                GC.KeepAlive(snapshot);
                return status;
            });
        }

        private Operation<bool> Rewinding(int length, JobOptions? options)
        {
            var kept = (nuint)Argument.NotNegative(length, nameof(length));
            return Operation.Of(this, options, (native, job, error) =>
                il_session_rewind_async(Handle, kept, native, job, error));
        }
    }
}
