// Calls back into Shapes.java.
#include <jni.h>

JNIEXPORT void JNICALL Java_Shapes_throughC(JNIEnv *java, jclass shapes) {
    (*java)->CallStaticVoidMethod(java, shapes, (*java)->GetStaticMethodID(java, shapes, "pause", "()V"));
    (*java)->ExceptionCheck(java);
}
