#include "InlayText.h"
#include "Modules/ModuleManager.h"

DEFINE_LOG_CATEGORY(LogInlay);

IMPLEMENT_MODULE(FDefaultModuleImpl, Inlay)
