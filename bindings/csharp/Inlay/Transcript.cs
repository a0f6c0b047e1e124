using System.Collections.Generic;
using System.Globalization;
using System.Linq;
using System.Text;

namespace Inlay
{
    /// <summary>A message of plain text in a chat.</summary>
    public sealed class Message
    {
        /// <summary>Makes a message. The role is usually "system", "user", "assistant" or "tool".</summary>
        public Message(string role, string content)
        {
            Utf8.Name(role, nameof(role));
            Role = role;
            Content = Argument.NotNull(content, nameof(content));
        }

        /// <summary>Who speaks.</summary>
        public string Role { get; }

        /// <summary>What they say. It never becomes a control token.</summary>
        public string Content { get; }
    }

    /// <summary>The messages of a chat. It never changes.</summary>
    public sealed class Transcript
    {
        /// <summary>Makes a transcript of plain messages.</summary>
        public Transcript(params Message[] messages) : this((IEnumerable<Message>)messages)
        {
        }

        /// <summary>Makes a transcript of plain messages.</summary>
        public Transcript(IEnumerable<Message> messages)
        {
            IEnumerable<string> objects = Argument.NotNull(messages, nameof(messages))
                .Select(message => Argument.NotNull(message, nameof(messages)))
                .Select(message => $"{{\"role\":{Quote(message.Role)},\"content\":{Quote(message.Content)}}}");
            Json = $"[{string.Join(",", objects)}]";
        }

        private Transcript(string json) => Json = json;

        /// <summary>The messages as a JSON list: <c>[{"role": "user", "content": "Hello"}]</c>.</summary>
        public string Json { get; }

        /// <summary>
        /// Takes a JSON list, whose messages may hold reasoning and tool calls. It is checked when used.
        /// </summary>
        public static Transcript FromJson(string json) => new(Argument.NotNull(json, nameof(json)));

        /// <summary>Gives <see cref="Json"/>.</summary>
        public override string ToString() => Json;

        internal static byte[] Encode(Transcript transcript) =>
            Encoding.UTF8.GetBytes(Argument.NotNull(transcript, nameof(transcript)).Json);

        private static string Quote(string text)
        {
            var json = new StringBuilder(text.Length + 2).Append('"');
            foreach (char character in text)
            {
                _ = character switch
                {
                    '"' or '\\' => json.Append('\\').Append(character),
                    < ' ' => json.Append("\\u").Append(((int)character).ToString("x4", CultureInfo.InvariantCulture)),
                    _ => json.Append(character),
                };
            }
            return json.Append('"').ToString();
        }
    }
}
