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
        private static readonly Predicate<Cue> IsLine = cue => cue.Kind == CueKind.Line;
        private static readonly Predicate<Cue> IsNews = cue => cue.Kind != CueKind.Line;

        /// <summary>News waits here for the next line, so that the last answer can still be cut.</summary>
        private readonly List<Cue> cues = new();
        private readonly SessionOptions sessionOptions;
        private string persona;
        private Dialogue? dialogue;
        private Generation? answer;
        /// <summary>What is left of the latest answer, once it has ended or been cut. Null until then.</summary>
        private string? lastAnswer = "";
        private Preparation? preparation;
        /// <summary>The first cues, which go if the preparation succeeds.</summary>
        private int outdatedCues;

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

        public bool IsSpeaking => answer != null || cues.Exists(IsLine);

        public void Say(string text, GenerateOptions options) => cues.Add(new Cue(CueKind.Line, text, options));

        public void Tell(string text) => cues.Add(new Cue(CueKind.Event, text));

        public void ChangePersona(string text)
        {
            cues.Add(new Cue(CueKind.Persona, text));
            persona = text;
        }

        /// <summary>Ends the answer where it is, and drops the lines that wait.</summary>
        public void Interrupt()
        {
            cues.RemoveAll(IsLine);
            answer?.Cancel();
        }

        /// <summary>The same, and keeps only this start of the latest answer.</summary>
        public void Interrupt(string heard)
        {
            if (!(lastAnswer ?? answer!.Text).StartsWith(heard, StringComparison.Ordinal))
            {
                throw new ArgumentException("It is not the start of the character's latest answer.", nameof(heard));
            }
            // Nothing has been heard of a line that waits, and the answer before that must stay whole.
            bool isOfWaitingLine = heard.Length == 0 && lastAnswer != null && cues.Exists(IsLine);
            bool isNothingToCut = isOfWaitingLine || lastAnswer is { Length: 0 };
            Interrupt();
            if (!isNothingToCut)
            {
                dialogue!.CutAnswer(heard);
            }
            lastAnswer = heard;
        }

        /// <summary>Takes back the last line, and its answer if it has one. News stays.</summary>
        public bool Undo()
        {
            if (cues.FindLastIndex(IsLine) is >= 0 and int waiting)
            {
                cues.RemoveAt(waiting);
                return true;
            }
            answer?.Cancel();
            if (preparation != null || dialogue?.TakeBackLine() is not Cue[] events)
            {
                return false;
            }
            cues.InsertRange(0, events);
            lastAnswer = "";
            return true;
        }

        /// <summary>What it remembers, or is about to. No bytes stand for the persona alone.</summary>
        public byte[] Save(SnapshotKind kind) =>
            (byte[]?)preparation?.Save.Clone() ?? dialogue?.Save(cues.FindAll(IsNews), kind) ?? Array.Empty<byte>();

        /// <summary>Begins to take on what <see cref="Save"/> gave. If that fails, it remembers what it did.</summary>
        public void Restore(byte[] save)
        {
            byte[] copy = (byte[])(save ?? throw new ArgumentNullException(nameof(save))).Clone();
            Interrupt();
            preparation?.Dispose();
            preparation = new Preparation(this, copy);
            outdatedCues = cues.Count;
        }

        /// <summary>Call it once a frame. It allocates nothing unless something happens.</summary>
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
            else if (IsSpeaking)
            {
                BeginAnswer();
            }
        }

        public void Dispose()
        {
            cues.Clear();
            preparation?.Dispose();
            answer?.Dispose();
            dialogue?.Dispose();
            (preparation, answer, dialogue, lastAnswer) = (null, null, null, "");
        }

        private void BeginAnswer()
        {
            if (dialogue is null)
            {
                // The last preparation failed. Another reports why, or succeeds.
                preparation = new Preparation(this, Array.Empty<byte>());
                outdatedCues = 0;
                return;
            }
            lastAnswer = "";
            try
            {
                Cue cue;
                while (IsNews(cue = TakeCue()))
                {
                    dialogue.Learn(cue);
                }
                answer = dialogue.Answer(cue);
                lastAnswer = null;
            }
            catch (InlayException error)
            {
                Failed?.Invoke(error);
            }
        }

        private Cue TakeCue()
        {
            Cue first = cues[0];
            cues.RemoveAt(0);
            return first;
        }

        private void PollAnswer(Generation current)
        {
            bool isDone = current.IsDone;
            if (lastAnswer is null && current.ReadText() is { Length: > 0 } piece)
            {
                TextAdded?.Invoke(piece, current.Text);
            }
            if (!isDone || answer != current)
            {
                return;
            }
            string whole = lastAnswer ??= current.Text;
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
                if (dialogue is null && current.Save.Length == 0)
                {
                    cues.RemoveAll(IsLine);
                }
                Failed?.Invoke(error);
                return;
            }
            cues.RemoveRange(0, outdatedCues);
            dialogue?.Dispose();
            (dialogue, lastAnswer) = (new Dialogue(current.Session.Result), "");
        }

        /// <summary>A new session on its way to a save, or to the persona. Disposing it gives up.</summary>
        private sealed class Preparation : IDisposable
        {
            private readonly CancellationTokenSource cancellation = new();

            public Preparation(Speaker speaker, byte[] save)
            {
                Save = save;
                Session = RunAsync(speaker, speaker.persona, cancellation.Token);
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

            private async Task<Session> RunAsync(Speaker speaker, string persona, CancellationToken token)
            {
                Model model = await speaker.Host.Model;
                token.ThrowIfCancellationRequested();
                Session fresh = model.CreateSession(speaker.sessionOptions);
                try
                {
                    if (Save.Length > 0)
                    {
                        // With replay a save outlives a patch that changes the model.
                        using Snapshot snapshot = speaker.Host.Runtime.ReadSnapshot(Save);
                        await fresh.RestoreAsync(snapshot, new RestoreOptions { Replay = true }, null, token);
                    }
                    else if (!string.IsNullOrEmpty(persona))
                    {
                        // Running the persona now spares the first line the wait.
                        var prompt = new Message("system", persona);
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
