package android.util;

public final class Slog {
    public static native int w(String tag, String message);
    public static native int w(String tag, String message, Throwable cause);
    public static native int i(String tag, String message);
}
