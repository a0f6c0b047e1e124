using System;
using UnityEngine;
using UnityEngine.Events;

namespace Inlay.Unity
{
    /// <summary>
    /// A character that answers what it is told, and remembers the conversation. It reads its persona in its first
    /// frame, or when it is first used. Use it on the main thread, where its events come too.
    /// </summary>
    [AddComponentMenu("Inlay/Inlay Character")]
    public sealed class InlayCharacter : MonoBehaviour
    {
        [NonSerialized] private Speaker? speaker;

        /// <summary>The runtime whose model speaks. If unset, it is that of this object or of a parent.</summary>
        [field: SerializeField, Tooltip("If unset, that of this object or of a parent.")]
        public InlayRuntime? Runtime { get; set; }

        /// <summary>The system prompt. Once the character has started, call <see cref="ChangePersona"/>.</summary>
        [field: SerializeField, TextArea(3, 12), Tooltip("Who the character is: the system prompt.")]
        public string Persona { get; set; } = "";

        /// <summary>The most tokens that the model sees, or 0 for its limit. The oldest turns make way.</summary>
        [field: SerializeField, Min(0), Tooltip("The most tokens that the model sees. 0 is its own limit.")]
        public int Context { get; set; }

        /// <summary>The most tokens in an answer.</summary>
        [field: SerializeField, Min(1), Tooltip("The most tokens in an answer.")]
        public int MaxTokens { get; set; } = 128;

        /// <summary>How freely it picks its words. 0 always takes the likeliest.</summary>
        [field: SerializeField, Range(0, 2), Tooltip("0 always takes the likeliest word.")]
        public float Temperature { get; set; } = 0.7f;

        /// <summary>Raised with each new piece of an answer.</summary>
        [field: SerializeField]
        public UnityEvent<string> TextAdded { get; private set; } = new();

        /// <summary>Raised with all of the answer so far, which suits a label's text.</summary>
        [field: SerializeField]
        public UnityEvent<string> TextChanged { get; private set; } = new();

        /// <summary>Raised with the whole answer, or what is left of one that was interrupted.</summary>
        [field: SerializeField]
        public UnityEvent<string> Finished { get; private set; } = new();

        /// <summary>Raised with the message of an error, which is logged too.</summary>
        [field: SerializeField]
        public UnityEvent<string> Failed { get; private set; } = new();

        /// <summary>Whether an answer is under way, or a line waits for one.</summary>
        public bool IsSpeaking => speaker is { IsSpeaking: true, Host: { IsDisposed: false } };

        private Speaker Speaker => speaker is { Host: { IsDisposed: false } } ? speaker : speaker = Begin();

        /// <summary>Says a line, which it answers after any earlier lines.</summary>
        public void Say(string text) =>
            Say(text, new GenerateOptions { MaxTokens = MaxTokens, Temperature = Temperature });

        /// <summary>
        /// The same with these options in place of the component's. They are read at the line's turn.
        /// </summary>
        public void Say(string text, GenerateOptions options) => Speaker.Say(text, options);

        /// <summary>Tells it what has happened. It doesn't answer, but knows of it from the next line on.</summary>
        public void Tell(string happening) => Speaker.Tell(happening);

        /// <summary>Replaces the persona from the next line on. It remembers the conversation.</summary>
        public void ChangePersona(string persona)
        {
            Speaker.ChangePersona(persona);
            Persona = persona;
        }

        /// <summary>Ends the answer where it is, and drops the lines that wait.</summary>
        public void Interrupt() => speaker?.Interrupt();

        /// <summary>
        /// Interrupts it, and keeps only the start of its latest answer that the player has heard. That answer may have
        /// finished already, as it has if a voice or a typewriter is still behind.
        /// </summary>
        public void InterruptAfter(string heard) => Speaker.Interrupt(heard);

        /// <summary>
        /// Takes back the last line and its answer. Events stay. It returns false if there has been no line since the
        /// start or the last <see cref="Restore"/>.
        /// </summary>
        public bool Undo() => Speaker.Undo();

        /// <summary>Gives what it remembers as bytes, at any time. A compact save has text and tokens.</summary>
        public byte[] Save(SnapshotKind kind = SnapshotKind.Compact) => Speaker.Save(kind);

        /// <summary>Interrupts it, and takes on a save over the next frames. Later lines wait for that.</summary>
        public void Restore(byte[] save) => Speaker.Restore(save);

        /// <summary>Interrupts it, and forgets all but the persona.</summary>
        public void Forget() => Restore(Array.Empty<byte>());

        private void Update()
        {
            if (FindRuntime() == null)
            {
                // Once, and not in each frame.
                enabled = false;
                Debug.LogException(NoRuntime(), this);
            }
            else if (!Runtime!.HasEnded)
            {
                Speaker.Poll();
            }
        }

        private void OnDestroy()
        {
            speaker?.Dispose();
            speaker = null;
        }

        private static InvalidOperationException NoRuntime() => new("Set the character's Runtime to an InlayRuntime.");

        // Unity's == also knows an object that was destroyed, which ?? doesn't.
        private InlayRuntime? FindRuntime() =>
            Runtime == null ? Runtime = GetComponentInParent<InlayRuntime>() : Runtime;

        private Speaker Begin()
        {
            Host host = FindRuntime() == null ? throw NoRuntime() : Runtime!.Host;
            speaker?.Dispose();
            var options = new SessionOptions { Context = Context > 0 ? Context : null, Overflow = Overflow.DropTurns };
            var fresh = new Speaker(host, Persona, options);
            fresh.TextAdded += (piece, whole) =>
            {
                TextAdded.Invoke(piece);
                TextChanged.Invoke(whole);
            };
            fresh.Finished += whole => Finished.Invoke(whole);
            fresh.Failed += error =>
            {
                Debug.LogException(error, this);
                Failed.Invoke(error.Message);
            };
            return fresh;
        }
    }
}
