package android.os;

public final class Parcel {
    public static native Parcel obtain();
    public native void recycle();
    public native int dataPosition();
    public native void setDataPosition(int position);
    public native void enforceInterface(String descriptor);
    public native void writeInterfaceToken(String descriptor);
    public native void readException();
    public native void writeNoException();
    public native int readInt();
    public native void writeInt(int value);
    public native long readLong();
    public native void writeLong(long value);
    public native double readDouble();
    public native void writeDouble(double value);
    public native byte[] createByteArray();
    public native void writeByteArray(byte[] values);
    public native int[] createIntArray();
    public native void writeIntArray(int[] values);
    public native long[] createLongArray();
    public native void writeLongArray(long[] values);
    public native String readString();
    public native void writeString(String value);
    public native String[] createStringArray();
    public native void writeStringArray(String[] values);
    public native IBinder readStrongBinder();
    public native void writeStrongBinder(IBinder binder);
    public native <T> T[] createTypedArray(Parcelable.Creator<T> creator);
    public native <T extends Parcelable> void writeTypedArray(T[] values, int flags);
}
