using System;
using System.Collections.Generic;
using System.Threading;
using System.Threading.Tasks;

namespace Inlay.Unity
{
    /// <summary>
    /// One character's side of a conversation. It answers lines in turn, also those that come before the model has
    /// loaded. It is for one thread. Events come only from <see cref="Poll"/>, and their handlers may call any member.
    /// </summary>
    internal sealed class Speaker : IDisposable
    {
        private readonly Queue<(string Text, GenerateOptions Options)> lines = new();
        private readonly string persona;
        private readonly SessionOptions sessionOptions;
        private Session? session;
        private Generation? answer;
        private Preparation? preparation;

        public Speaker(Host host, string persona, SessionOptions sessionOptions)
        {
            Host = host;
            this.persona = persona;
            this.sessionOptions = sessionOptions;
            Restore(Array.Empty<byte>());
        }

        /// <summary>With the new piece, and all of the answer so far.</summary>
        public event Action<string, string>? TextAdded;

        public event Action<string>? Finished;

        public event Action<Exception>? Failed;

        public Host Host { get; }

        public bool IsSpeaking => answer != null || lines.Count > 0;

        public void Say(string text, GenerateOptions options) =>
            lines.Enqueue((text ?? throw new ArgumentNullException(nameof(text)), options));

        /// <summary>Ends the answer where it is, and drops the lines that wait.</summary>
        public void Interrupt()
        {
            lines.Clear();
            answer?.Cancel();
        }

        /// <summary>What it remembers, or is about to. No bytes stand for the persona alone.</summary>
        public byte[] Save(SnapshotKind kind) =>
            (byte[]?)preparation?.Save.Clone() ?? (session is null ? Array.Empty<byte>() : Host.Save(session, kind));

        /// <summary>Begins to take on what <see cref="Save"/> gave. If that fails, it remembers what it did.</summary>
        public void Restore(byte[] save)
        {
            byte[] copy = (byte[])(save ?? throw new ArgumentNullException(nameof(save))).Clone();
            Interrupt();
            preparation?.Dispose();
            preparation = new Preparation(this, copy);
        }

        /// <summary>Call it once a frame. It allocates nothing unless there is news.</summary>
        public void Poll()
        {
            if (answer != null)
            {
                PollAnswer(answer);
            }
            else if (preparation != null)
            {
                PollPreparation(preparation);
            }
            else if (lines.Count > 0)
            {
                BeginAnswer();
            }
        }

        public void Dispose()
        {
            lines.Clear();
            preparation?.Dispose();
            answer?.Dispose();
            session?.Dispose();
            (preparation, answer, session) = (null, null, null);
        }

        private void BeginAnswer()
        {
            if (session is null)
            {
                // The last preparation failed. Another reports why, or succeeds.
                preparation = new Preparation(this, Array.Empty<byte>());
                return;
            }
            (string text, GenerateOptions options) = lines.Dequeue();
            try
            {
                answer = session.Say(text, options);
            }
            catch (InlayException error)
            {
                Failed?.Invoke(error);
            }
        }

        private void PollAnswer(Generation current)
        {
            bool isDone = current.IsDone;
            if (current.ReadText() is { Length: > 0 } piece)
            {
                TextAdded?.Invoke(piece, current.Text);
            }
            if (!isDone || answer != current)
            {
                return;
            }
            string whole = current.Text;
            answer = null;
            try
            {
                using (current)
                {
                    current.Wait();
                }
            }
            catch (InlayException error)
            {
                Failed?.Invoke(error);
                return;
            }
            Finished?.Invoke(whole);
        }

        private void PollPreparation(Preparation current)
        {
            if (!current.Session.IsCompleted)
            {
                return;
            }
            preparation = null;
            if (current.Session.Exception?.InnerException is Exception error)
            {
                if (session is null && current.Save.Length == 0)
                {
                    lines.Clear();
                }
                Failed?.Invoke(error);
                return;
            }
            session?.Dispose();
            session = current.Session.Result;
        }

        /// <summary>A new session on its way to a save, or to the persona. Disposing it gives up.</summary>
        private sealed class Preparation : IDisposable
        {
            private readonly CancellationTokenSource cancellation = new();

            public Preparation(Speaker speaker, byte[] save)
            {
                Save = save;
                Session = RunAsync(speaker, cancellation.Token);
            }

            public byte[] Save { get; }

            public Task<Session> Session { get; }

            public void Dispose()
            {
                cancellation.Cancel();
                if (Session.Status == TaskStatus.RanToCompletion)
                {
                    Session.Result.Dispose();
                }
            }

            private async Task<Session> RunAsync(Speaker speaker, CancellationToken token)
            {
                Model model = await speaker.Host.Model;
                token.ThrowIfCancellationRequested();
                Session fresh = model.CreateSession(speaker.sessionOptions);
                try
                {
                    if (Save.Length > 0)
                    {
                        // With replay a save outlives a patch that changes the weights.
                        using Snapshot snapshot = speaker.Host.Runtime.ReadSnapshot(Save);
                        await fresh.RestoreAsync(snapshot, new RestoreOptions { Replay = true }, null, token);
                    }
                    else if (!string.IsNullOrEmpty(speaker.persona))
                    {
                        var prompt = new Message("system", speaker.persona);
                        using Generation reading = fresh.Say(prompt, new GenerateOptions { Reply = false });
                        await reading.WaitAsync(null, token);
                    }
                    token.ThrowIfCancellationRequested();
                    return fresh;
                }
                catch
                {
                    fresh.Dispose();
                    throw;
                }
            }
        }
    }
}
