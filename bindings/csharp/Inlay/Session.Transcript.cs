using Inlay.Native;
using static Inlay.Native.NativeMethods;

namespace Inlay
{
    public sealed unsafe partial class Session
    {
        /// <summary>How many messages the transcript has. A reply counts from its first token.</summary>
        public int MessageCount
        {
            get
            {
                il_error error;
                nuint count;
                Check(il_session_message_count(Handle, &count, &error), &error);
                return (int)count;
            }
        }

        /// <summary>Gives the chat so far, answers included.</summary>
        public Transcript GetTranscript() => Transcript.FromJson(
            FetchText((json, capacity, length, error) => il_session_messages(Handle, json, capacity, length, error)));

        /// <summary>
        /// Takes back the last messages. Like the other edits it runs nothing: the next job runs what has changed.
        /// </summary>
        public void Undo(int count)
        {
            il_error error;
            Check(il_session_undo(Handle, (nuint)Argument.NotNegative(count, nameof(count)), &error), &error);
        }

        /// <summary>Replaces the system prompt, or gives the chat one. An empty text removes it.</summary>
        public void SetSystemPrompt(string text)
        {
            byte[] bytes = Utf8.Text(text, nameof(text));
            il_error error;
            fixed (byte* start = bytes)
            {
                Check(il_session_set_system_prompt(Handle, start, (nuint)bytes.Length, &error), &error);
            }
        }

        /// <summary>
        /// Cuts the last reply to the start of it that a player heard before interrupting. Only the length of
        /// <paramref name="heard"/> is used, so take it from the reply's own text. "" removes the reply, if any.
        /// </summary>
        public void CutReply(string heard)
        {
            // Half of a surrogate pair counts as three of its character's four bytes, so that character is left out.
            int bytes = Utf8.Text(heard, nameof(heard)).Length;
            il_error error;
            Check(il_session_cut_reply(Handle, (nuint)bytes, &error), &error);
        }
    }
}
