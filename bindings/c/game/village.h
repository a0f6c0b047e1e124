/* The game's characters, and all that it asks of inlay. No call here waits for the model. */

#ifndef VILLAGE_H
#define VILLAGE_H

#include <stdbool.h>

#include <inlay.h>

enum { VILLAGERS = 3, SPEECH_BYTES = 512, NOTICE_BYTES = 128 };

/* What is on the screen, and in the game's own part of a save. */
typedef struct {
    int topic;
    /* Which of two sets of files has the villagers. A save writes the other, so it can't spoil the last one. */
    int slot;
    char speech[VILLAGERS][SPEECH_BYTES];
} Scene;

typedef enum { SILENT, SPEAKING, READING_SAVE, RESTORING } Activity;

typedef struct {
    il_session session;
    Activity activity;
    il_job job;
    il_job saving;
} Villager;

typedef enum { LOADING, WARMING_UP, READING_PROMPT, PLAYING } Phase;

typedef struct {
    il_runtime runtime;
    il_model model;
    il_session prompt;
    Phase phase;
    il_job preparing;
    Villager villagers[VILLAGERS];
    Scene scene;
    /* It is written last, once the villagers' files are whole. */
    Scene unsaved;
    bool is_saving;
    const char *save_folder;
    char notice[NOTICE_BYTES];
} Village;

extern const char *const VILLAGER_NAMES[VILLAGERS];

void village_open(Village *village, const char *model_path, const char *save_folder, uint32_t budget_us);
void village_close(Village *village);

/* Call it once a frame. */
void village_update(Village *village, uint32_t budget_us);

/* NULL before the first. */
const char *village_question(const Village *village, int villager);
/* Nobody is speaking, saving or loading. */
bool village_is_quiet(const Village *village);

/* These do nothing until the village is PLAYING, or while it saves or loads. */
void village_ask(Village *village);
void village_save(Village *village);
void village_load(Village *village);

#endif
