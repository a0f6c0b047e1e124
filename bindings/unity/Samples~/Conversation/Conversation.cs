using System;
using Inlay.Unity;
using UnityEngine;

namespace Inlay.Samples
{
    /// <summary>
    /// Put it on an empty object, set the runtime's Model Path and the character's Persona, and play.
    /// </summary>
    [RequireComponent(typeof(InlayRuntime), typeof(InlayCharacter))]
    public sealed class Conversation : MonoBehaviour
    {
        private string line = "What do you sell?";
        private string answer = "";
        private byte[] save = Array.Empty<byte>();

        private InlayCharacter Character => GetComponent<InlayCharacter>();

        private void Start()
        {
            Character.TextChanged.AddListener(text => answer = text);
            Character.Failed.AddListener(message => answer = message);
        }

        private void OnGUI()
        {
            GUILayout.Label($"Loaded: {GetComponent<InlayRuntime>().Progress:P0}");
            line = GUILayout.TextField(line);
            if (GUILayout.Button("Say"))
            {
                Character.Say(line);
            }
            if (GUILayout.Button("Interrupt"))
            {
                Character.Interrupt();
            }
            if (GUILayout.Button("Save"))
            {
                save = Character.Save();
            }
            if (GUILayout.Button($"Restore {save.Length} bytes"))
            {
                Character.Restore(save);
            }
            GUILayout.Label(answer);
        }
    }
}
