using System;
using System.Collections.Generic;
using System.Linq;

namespace Inlay.Unity
{
    /// <summary>A line to answer, or news that needs no answer: an event or a change of persona.</summary>
    internal sealed class Cue
    {
        public Cue(CueKind kind, string text, GenerateOptions? options = null) =>
            (Kind, Text, Options) = (kind, text ?? throw new ArgumentNullException(nameof(text)), options);

        public CueKind Kind { get; }

        public string Text { get; }

        public GenerateOptions? Options { get; }
    }

    internal enum CueKind
    {
        Line,
        Event,
        Persona,
    }

    /// <summary>A session that takes cues, and can take its lines back. It owns the session.</summary>
    internal sealed class Dialogue : IDisposable
    {
        /// <summary>Where each line's messages start, with the events that were told just before the line.</summary>
        private readonly Stack<(int Start, Cue[] Events)> exchanges = new();
        private readonly List<Cue> eventsSinceLastLine = new();
        private readonly Session session;
        /// <summary>The messages that changes of persona have added at the start, or removed there.</summary>
        private int shift;

        public Dialogue(Session session) => this.session = session;

        private int Length => session.MessageCount - shift;

        public Generation Answer(Cue line)
        {
            int start = Length - eventsSinceLastLine.Count;
            Generation answer = session.Say(line.Text, line.Options);
            exchanges.Push((start, eventsSinceLastLine.ToArray()));
            eventsSinceLastLine.Clear();
            return answer;
        }

        public void Learn(Cue news)
        {
            if (news.Kind == CueKind.Event)
            {
                session.Say(new Message("system", news.Text), new GenerateOptions { Reply = false }).Dispose();
                eventsSinceLastLine.Add(news);
                return;
            }
            int before = session.MessageCount;
            session.SetSystemPrompt(news.Text);
            shift += session.MessageCount - before;
        }

        public void CutAnswer(string heard) => session.CutReply(heard);

        /// <summary>Takes back the last line and its answer, and gives the events that went with them.</summary>
        public Cue[]? TakeBackLine()
        {
            if (exchanges.Count == 0)
            {
                return null;
            }
            (int start, Cue[] earlier) = exchanges.Pop();
            session.Undo(Length - start);
            Cue[] events = earlier.Concat(eventsSinceLastLine).ToArray();
            eventsSinceLastLine.Clear();
            return events;
        }

        /// <summary>A fork learns the news, since this session may be in the middle of an answer.</summary>
        public byte[] Save(IEnumerable<Cue> news, SnapshotKind kind)
        {
            using var copy = new Dialogue(session.Fork());
            foreach (Cue item in news)
            {
                copy.Learn(item);
            }
            return Host.Save(copy.session, kind);
        }

        public void Dispose() => session.Dispose();
    }
}
