#include "demo.h"

#include <stdio.h>
#include <string.h>

static bool has_everyone_said(const Village *village, size_t bytes) {
    for (int i = 0; i < VILLAGERS; i++) {
        if (strlen(village->scene.speech[i]) < bytes && village->villagers[i].activity == SPEAKING) {
            return false;
        }
    }
    return true;
}

static void report(const Demo *demo, const Scene *second) {
    const Scene *first = &demo->first_time;
    bool is_same = demo->has_gone_back;
    for (int i = 0; i < VILLAGERS; i++) {
        printf("%s: %s\n", VILLAGER_NAMES[i], second->speech[i]);
        is_same = is_same && strcmp(first->speech[i], second->speech[i]) == 0;
    }
    printf("After the load they said %s.\n", is_same ? "the same" : "something else");
}

Action demo_next(Demo *demo, const Village *village) {
    demo->has_gone_back |= strlen(village->scene.speech[0]) < strlen(demo->first_time.speech[0]);
    if (demo->last == ASK ? !has_everyone_said(village, 20) : !village_is_quiet(village)) {
        return NO_ACTION;
    }
    if (demo->last == SAVE) {
        demo->first_time = village->scene;
    } else if (demo->last == LOAD) {
        report(demo, &village->scene);
    }
    return ++demo->last;
}
