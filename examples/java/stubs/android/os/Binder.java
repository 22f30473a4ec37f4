package android.os;

public class Binder implements IBinder {
    public static native IBinder allowBlocking(IBinder binder);
    public native void attachInterface(IInterface owner, String descriptor);
    public native IInterface queryLocalInterface(String descriptor);
    public final native boolean transact(int code, Parcel data, Parcel reply, int flags)
            throws RemoteException;
    protected native boolean onTransact(int code, Parcel data, Parcel reply, int flags)
            throws RemoteException;
}
